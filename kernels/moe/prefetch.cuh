// Keeps HBM busy while a product of few tokens is still finding its tiles.
#pragma once

#include "kernels/moe/params.hpp"
#include "kernels/ptx/global.cuh"
#include "kernels/ptx/sync.cuh"

namespace warpwright::moe {

// By one warp of each block, with a lane for each half of an expert. Every block takes its own slice of each.
WW_DEVICE void prefetch(const Prefetch& wanted, const Leading& leading) {
  constexpr int kLine = 128;
  const int lane = threadIdx.x % 32;
  const int expert = leading.experts[lane / 2];
  const int halves = 2 * leading.count;
  if (lane >= halves) return;
  const int slice = wanted.for_each_block / halves / kLine * kLine;
  const i64 start = i64{blockIdx.x} * slice;
  const i64 bytes = lesser<i64>(slice, wanted.half - start);
  const i64 half = expert * wanted.expert_stride + lane % 2 * wanted.half;
  if (bytes > 0) ptx::bulk_prefetch(static_cast<const u8*>(wanted.weights) + half + start, bytes);
}

// The first product lets this start once it has asked for its last weights, so the sort has ended.
WW_DEVICE void fetch_ahead(const AheadParams& params) {
  ptx::launch_dependents();
  prefetch(params.prefetch, *params.leading);
  ptx::wait_for_prior_grids();
}

}  // namespace warpwright::moe
