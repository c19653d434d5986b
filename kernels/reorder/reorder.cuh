// y = x[:, order] for 16-bit elements. The grid's x counts rows, and its y stretches of columns.
#pragma once

#include "kernels/ptx/global.cuh"
#include "kernels/ptx/sync.cuh"
#include "kernels/reorder/params.hpp"

namespace warpwright::reorder {

WW_DEVICE void run(const Params& params) {
  ptx::launch_dependents();
  const int column = (blockIdx.y * kThreads + threadIdx.x) * kVector;
  const bool is_inside = column < params.width;
  const int* order = params.order + (is_inside ? column : 0);
  const uint4 low = ptx::load_vector(order);
  const uint4 high = ptx::load_vector(order + 4);
  ptx::wait_for_prior_grids();
  if (!is_inside) return;

  const i64 first = i64{blockIdx.x} * params.width;
  const u16* row = params.x + first;
  const auto pair = [&](u32 even, u32 odd) { return u32{row[even]} | u32{row[odd]} << 16; };
  *reinterpret_cast<uint4*>(params.y + first + column) = {pair(low.x, low.y), pair(low.z, low.w),
                                                          pair(high.x, high.y), pair(high.z, high.w)};
}

}  // namespace warpwright::reorder
