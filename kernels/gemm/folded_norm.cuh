// For a few tokens, RMSNorm is folded into the product. Each block's consumer normalises all of A into shared
// memory, where it stays, and only B passes through the stages.
//
// A lies unswizzled: 16 bytes of each row in turn, then the next 16 of each. The tensor cores read eight such
// rows at a time, so where there are fewer they read on into the next columns, for results that are not
// stored.
#pragma once

#include "kernels/gemm/block.cuh"
#include "kernels/norm/rms.cuh"
#include "kernels/ptx/global.cuh"
#include "kernels/ptx/shared.cuh"

namespace warpwright::gemm {

// The four warps divide themselves among the rows. Waits for the previous kernel.
template <class B>
WW_DEVICE void normalize_a(const B& block, ConsumerThread me) {
  constexpr Element kType = B::kO.a.element;
  constexpr int kVectors = kMostNormElements / norm::kVector / kWarpgroup;
  const GemmParams& params = block.params;
  const int rows = norm_rows(params.m);
  const int row = me.warp % rows;
  const auto column_of = [&](int i) { return ((i * 4 + me.warp) / rows * 32 + me.lane()) * norm::kVector; };
  const auto load = [&](uint4(&to)[kVectors], const void* from, i64 first) {
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      const bool real = row < params.m && column_of(i) < params.k;
      to[i] = real ? ptx::load_vector(static_cast<const u16*>(from) + first + column_of(i)) : uint4{};
    }
  };
  uint4 weights[kVectors];
  uint4 x[kVectors];
  if (!block.constant_b()) ptx::wait_for_prior_grids();
  load(weights, params.norm.data, 0);
  ptx::wait_for_prior_grids();
  load(x, params.rows.data, row * params.rows.row_stride);

  float squares = 0;
#pragma unroll
  for (int i = 0; i < kVectors; ++i) squares += norm::sum_of_squares<kType>(x[i]);
  const u32 a = block.smem + B::kG.resident_offset;
  const u32 sums = a + kResidentBytes - 16;
  ptx::store_shared_int(sums + 4 * me.warp, __float_as_int(norm::warp_sum(squares)));
  me.sync_warpgroup();
  const float4 of_warps = ptx::load_shared_float4(sums);
  squares = 0;
#pragma unroll
  for (int warp = 0; warp < 4; ++warp) squares += warp % rows == row ? (&of_warps.x)[warp] : 0;
  const float inverse = norm::inverse_rms(squares, params.k, params.norm);
  const bool keeps = params.normed != nullptr && blockIdx.x == 0 && row < params.m;

#pragma unroll
  for (int i = 0; i < kVectors; ++i) {
    if (column_of(i) >= round_up(params.k, B::kT.tile_k)) break;
    const uint4 vector = norm::normalized<kType>(x[i], weights[i], inverse, params.norm.offset);
    ptx::store_shared_vector(a + 2 * (column_of(i) * rows + row * norm::kVector),
                             column_of(i) < params.k ? vector : uint4{});
    if (keeps && column_of(i) < params.k)
      *reinterpret_cast<uint4*>(static_cast<u16*>(params.normed) + row * params.k + column_of(i)) = vector;
  }
  ptx::fence_proxy_async();
  me.sync_warpgroup();
}

}  // namespace warpwright::gemm
