// An operator with its config, ready to launch.
#pragma once

#include <utility>
#include <vector>

#include "gpu/kernel.hpp"
#include "ops/mhc/config.hpp"
#include "ops/mhc/kernels.hpp"

namespace warpwright::mhc {

// What a call may need, whichever optional tensors it has. Takes no GPU to find.
struct Needs {
  Needs(const MhcProblem& problem, const Config& config, const gpu::Device& device);

  [[nodiscard]] std::vector<gpu::KernelSource> sources(bool is_limited = false) const;

  std::vector<KernelSpec> kernels;
  std::size_t workspace_bytes = 0;
};

// Throws std::runtime_error for any other GPU.
void require_hopper(const gpu::Device& device);

class Runner {
 public:
  // Loads the kernels, and compiles those that have no cubin. Throws if the config does not fit.
  // With an `sm_limit`, no launch has more blocks than that.
  Runner(const MhcProblem& problem, const Config& config, gpu::Device device, int sm_limit = 0);

  [[nodiscard]] std::size_t workspace_bytes() const { return workspace_bytes_; }

  // Checks nothing.
  void launch(const MhcArguments& arguments, void* workspace, Stream stream) const;

 private:
  MhcProblem problem_;
  Config config_;
  gpu::Device device_;
  int sm_limit_;
  std::vector<std::pair<KernelSpec, gpu::Kernel>> kernels_;
  std::size_t workspace_bytes_ = 0;
};

}  // namespace warpwright::mhc
