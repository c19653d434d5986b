// Which worker each cluster should be, so that neighbouring SMs share their reads of the L2. Needs no GPU.
//
// One read serves the SMs of a GPC that ask for a line at about the same time, unless they ask for a
// multicast. That saves energy, and so time at the power limit. A grid cannot say where its
// blocks go, but an idle card deals them out in a known order. Any other order gives the same bits.
#pragma once

#include <optional>

#include "kernels/gemm/params.hpp"
#include "ops/gemm/sm90/grid.hpp"

namespace warpwright::gemm {

struct Placement {
  std::array<u8, kTpcs> worker_of{};  // each cluster
  // The product is long enough to wait for an idle card. A dependent launch would take the SMs in the order
  // in which the kernel before leaves them, and even put the blocks of a cluster into two TPCs.
  bool waits = false;
};

// Nothing where the product is too short to gain, or is not one round of clusters on all of 132 SMs.
std::optional<Placement> placement_of(const GemmConfig& config, const Geometry& geometry, const Grid& grid,
                                      const Task& task);

}  // namespace warpwright::gemm
