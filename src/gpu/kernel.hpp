// A kernel on a device, and its launch.
#pragma once

#include <array>

#include "gpu/compiler.hpp"
#include "gpu/device.hpp"
#include "warpwright/export.hpp"

struct CUkern_st;

namespace warpwright::gpu {

struct LaunchShape {
  std::array<unsigned, 3> blocks{1, 1, 1};
  int threads = 0;
  int smem_bytes = 0;
  int cluster = 1;  // blocks along x
  // May start before the previous kernel ends. The kernel must then call wait_for_prior_grids().
  bool dependent = false;
  // Such a kernel is launched ordinarily all the same. The next one may still start early.
  bool starts_chain = false;
  // Keeps the SM's L1 as shared memory, so that a large block of the next kernel can move in beside it.
  bool leaves_room = false;
};

// A cheap handle. Each kernel is loaded once for each device and stays loaded, since graphs may refer to it.
class Kernel {
 public:
  // Compiles if no cubin is found.
  Kernel(const Device& device, const KernelSource& source);

  // Kernels take one struct, by value.
  template <class Params>
  void launch(const LaunchShape& shape, const Params& params, Stream stream) const {
    launch_untyped(shape, &params, stream);
  }

  // How many clusters of this shape the device can hold at once.
  [[nodiscard]] int resident_clusters(const LaunchShape& shape) const;

  [[nodiscard]] int registers() const;

 private:
  void launch_untyped(LaunchShape shape, const void* params, Stream stream) const;

  CUkern_st* kernel_;
  int ordinal_;
};

// Whether making that Kernel would need no compiling.
bool is_compiled(const Device& device, const KernelSource& source);

}  // namespace warpwright::gpu
