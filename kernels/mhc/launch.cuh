// Runs a kernel's blocks on a grid that may be smaller, as it is under a limit on the SMs.
#pragma once

#include "kernels/mhc/params.hpp"
#include "kernels/ptx/sync.cuh"

namespace warpwright::mhc {

// The next kernel may start once those before this one have ended. So it can read their results at once.
template <bool kLimited, class Params, class Block>
WW_DEVICE void run_blocks(const Launch<Params>& launch, Block block) {
  ptx::wait_for_prior_grids();
  ptx::launch_dependents();
#pragma unroll 1
  for (Place place{blockIdx.x, blockIdx.y, launch.width, launch.height};;) {
    block(launch.params, place);
    if constexpr (!kLimited) return;
    place.x += gridDim.x;
    if (place.x >= place.width) {
      place.x = blockIdx.x;
      place.y += gridDim.y;
      if (place.y >= place.height) return;
    }
    __syncthreads();  // the next block has the same shared memory
  }
}

}  // namespace warpwright::mhc
