// What the two slab kernels share.
//
// W is as large as 48 tokens, so a block that took whole tokens would spend more traffic on W than on the
// streams. Instead a block owns a slab of up to 256 columns of every stream, keeps that part of W on chip,
// and takes tile after tile of tokens. The blocks that cover the same tiles form a group. A slab is moved as
// boxes of 64 columns, each a stack of swizzled 128-byte rows, and two warps compute on each box.
#pragma once

#include "kernels/mhc/formulas.cuh"
#include "kernels/ptx/global.cuh"
#include "kernels/ptx/sync.cuh"
#include "kernels/ptx/tma.cuh"

namespace warpwright::mhc {

template <SlabConfig kConfig, int kTileTokens>
struct Slab {
  const SlabInputs& in;
  u32 barriers;  // one for each stage, complete when its boxes have landed
  // Broadcast, so that the compiler knows it for uniform.
  int warp = __shfl_sync(kAllLanes, static_cast<int>(threadIdx.x / 32), 0);
  int lane = threadIdx.x % 32;
  int first_column = blockIdx.x * in.boxes * kBoxColumns;
  int boxes = lesser(in.boxes, ceil_div(in.columns - first_column, kBoxColumns));
  int tiles = ceil_div<int>(ceil_div(in.tokens, kTileTokens) - blockIdx.y, gridDim.y);

  // Where this block's tile i lies among all tiles.
  WW_DEVICE int tile(int i) const { return blockIdx.y + i * gridDim.y; }
  WW_DEVICE bool computes() const { return warp < 2 * boxes; }

  // One lane of each of the last four warps moves one box of every tile, while the first warps add up sums.
  // It both stores and refills the box, so nobody else needs to know when the store has read it.
  WW_DEVICE int moved_box() const { return warp - kMostBoxes; }
  WW_DEVICE bool moves() const { return moved_box() >= 0 && moved_box() < boxes && ptx::elect_one(); }
  WW_DEVICE ptx::BoxOrigin origin(int i) const {
    return {first_column + moved_box() * kBoxColumns, tile(i) * kTileTokens, 0};
  }

  WW_DEVICE u32 barrier(int i) const { return barriers + 8 * (static_cast<u32>(i) % kConfig.stages); }
  WW_DEVICE void wait_for(int i) const {
    ptx::mbarrier_wait(barrier(i), static_cast<u32>(i) / kConfig.stages % 2);
  }

  // Warps without a box never write their sums, so those are cleared here and then added like the others.
  WW_DEVICE void set_up(float* warp_sums, int floats) const {
    if (boxes < kMostBoxes) {
#pragma unroll 1
      for (int i = 4 * threadIdx.x; i < floats; i += 4 * kSlabThreads) Floats<4>{}.store(warp_sums + i);
    }
    if (threadIdx.x < kConfig.stages) {
      ptx::mbarrier_init(barrier(threadIdx.x), boxes);
      ptx::fence_mbarrier_init();
    }
    __syncthreads();
  }

  // Adds up one run of the warps' sums, which lie `stride` floats apart.
  template <int kCount>
  static WW_DEVICE Floats<kCount> add_warps(const float* first, int stride) {
    Floats<kCount> sum = Floats<kCount>::at(first);
#pragma unroll
    for (int warp = 1; warp < 2 * kMostBoxes; ++warp) {
      const auto term = Floats<kCount>::at(first + warp * stride);
#pragma unroll
      for (int k = 0; k < kCount; ++k) sum[k] += term[k];
    }
    return sum;
  }

  WW_DEVICE bool has_weights(int row, int column) const { return row < kConfig.rows && column < in.columns; }
  WW_DEVICE i64 weight_offset(int row, int stream, int column) const {
    return (i64{row} * kConfig.streams + stream) * in.columns + column;
  }

  // Zero outside W.
  template <int kCount>
  WW_DEVICE Floats<kCount> load_weights(int row, int stream, int column) const {
    return has_weights(row, column) ? Floats<kCount>::at(in.weight + weight_offset(row, stream, column))
                                    : Floats<kCount>{};
  }

  // Folds the norm weight, if there is one, into some rows of weights[stream].
  template <int kCount, int kHeldRows>
  WW_DEVICE void apply_norm_weight(Floats<kCount> (&weights)[kConfig.streams][kHeldRows], int column) const {
    if (in.norm_weight == nullptr || column >= in.columns) return;
#pragma unroll
    for (int stream = 0; stream < kConfig.streams; ++stream) {
      const auto factors = Floats<kCount>::at(in.norm_weight + weight_offset(0, stream, column));
#pragma unroll
      for (int k = 0; k < kHeldRows * kCount; ++k)
        weights[stream][k / kCount][k % kCount] *= factors[k % kCount];
    }
  }

  template <int kCount>
  WW_DEVICE Floats<kCount> load_bias(int column) const {
    return in.bias != nullptr && column < in.columns ? Floats<kCount>::at(in.bias + column)
                                                     : Floats<kCount>{};
  }
};

}  // namespace warpwright::mhc
