// NVRTC over the embedded kernels/ folder. Needs no GPU.
#pragma once

#include <string>

namespace warpwright::gpu {

// A small translation unit that includes embedded headers ("kernels/...") and defines one extern "C" kernel.
struct KernelSource {
  std::string name;  // of that kernel
  std::string text;
  int architecture = 90;
};

struct Compilation {
  std::string cubin;
  std::string log;  // with ptxas's resource report

  // The lines of the log that report spilled registers or a C75xx message (a serialised or ignored
  // instruction). Empty for a sound kernel.
  [[nodiscard]] std::string defects() const;
};

// Names everything that the machine code depends on: the text, the headers it reaches and the options.
// WARPWRIGHT_BOUNDED_WAITS=1 is among those: it makes every wait in a kernel trap instead of hanging.
std::string source_fingerprint(const KernelSource& source);

// Throws Unavailable without NVRTC, and std::runtime_error with the log if the source is refused.
Compilation compile(const KernelSource& source);

std::string nvrtc_version();

}  // namespace warpwright::gpu
