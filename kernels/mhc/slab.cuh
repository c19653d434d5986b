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

enum class Event : u8 {
  loaded,     // the tile's boxes have landed
  rewritten,  // its outputs have replaced its inputs
  released,   // the fused forward step has finished with the tile `lag` before it
};

// The four warps from kFirstMover on move one box each.
template <SlabConfig kConfig, int kTileTokens, int kFirstMover>
struct Slab {
  const SlabInputs& in;
  u32 barriers;  // one for each stage and Event
  // Broadcast, so that the compiler knows it for uniform.
  int warp = __shfl_sync(kAllLanes, static_cast<int>(threadIdx.x / 32), 0);
  int lane = threadIdx.x % 32;
  u32 index = in.first_slab + blockIdx.x;
  int first_column = index * in.boxes * kBoxColumns;
  int boxes = lesser(in.boxes, ceil_div(in.columns - first_column, kBoxColumns));
  int tiles = ceil_div<int>(ceil_div(in.tokens, kTileTokens) - blockIdx.y, gridDim.y);

  // Where this block's tile i lies among all tiles.
  WW_DEVICE int tile(int i) const { return blockIdx.y + i * gridDim.y; }
  WW_DEVICE bool holds_weights() const { return warp < kProductThreads / 32; }
  WW_DEVICE bool computes() const { return warp < 2 * boxes; }

  // One lane both stores and refills a box, so nobody else needs to know when the store has read it.
  WW_DEVICE int moved_box() const { return warp - kFirstMover; }
  WW_DEVICE bool has_box() const { return moved_box() >= 0 && moved_box() < boxes; }
  WW_DEVICE ptx::BoxOrigin origin(int i) const {
    return {first_column + moved_box() * kBoxColumns, tile(i) * kTileTokens, 0};
  }

  static WW_DEVICE u32 stage(u32 i) { return i % kConfig.stages; }
  static WW_DEVICE u32 parity(u32 i) { return i / kConfig.stages % 2; }
  WW_DEVICE u32 barrier(Event event, int i) const {
    return barriers + 8 * (static_cast<int>(event) * kMostStages + stage(i));
  }
  WW_DEVICE void wait(Event event, int i) const { ptx::mbarrier_wait(barrier(event, i), parity(i)); }

  // For a whole warp. Its lanes have each fenced their stores for TMA.
  WW_DEVICE void mark(Event event, int i) const {
    __syncwarp();
    if (lane == 0) ptx::mbarrier_arrive(barrier(event, i));
  }

  WW_DEVICE void init_barriers(int marking_warps) const {
    if (threadIdx.x < kConfig.stages) {
      ptx::mbarrier_init(barrier(Event::loaded, threadIdx.x), boxes);
      ptx::mbarrier_init(barrier(Event::rewritten, threadIdx.x), marking_warps);
      ptx::mbarrier_init(barrier(Event::released, threadIdx.x), marking_warps);
      ptx::fence_mbarrier_init();
    }
    __syncthreads();
  }

  WW_DEVICE bool has_weights(int row, int column) const { return row < kConfig.rows && column < in.columns; }
  WW_DEVICE i64 weight_offset(int row, int stream, int column) const {
    return (i64{row} * kConfig.streams + stream) * in.columns + column;
  }

  // Loads weights[stream][k] from place(k), a row and a column, with the norm weight folded in. A place
  // outside W repeats one inside, which does no harm: the streams and dh are zero there.
  template <int kCount, int kHeld, class Place>
  WW_DEVICE void load_weights(Floats<kCount> (&weights)[kConfig.streams][kHeld], Place place) const {
    const auto column = [&](int k) -> u32 { return lesser(place(k).y, in.columns - kCount); };
#pragma unroll
    for (int k = 0; k < kHeld; ++k) {
      const u32 start = lesser(place(k).x, kConfig.rows - 1) * kConfig.streams * in.columns + column(k);
#pragma unroll
      for (int stream = 0; stream < kConfig.streams; ++stream) {
        weights[stream][k] = Floats<kCount>::at(in.weight + (start + stream * in.columns));
      }
    }
    if (in.norm_weight == nullptr) return;
#pragma unroll
    for (int stream = 0; stream < kConfig.streams; ++stream) {
#pragma unroll
      for (int k = 0; k < kHeld; ++k) {
        const auto factors = Floats<kCount>::at(in.norm_weight + (column(k) + stream * in.columns));
#pragma unroll
        for (int c = 0; c < kCount; ++c) weights[stream][k][c] *= factors[c];
      }
    }
  }

  // fp16 has TF32's precision, and dividing by the warp's largest power of two gives it the range too.
  template <int kCount, int kHeldRows>
  static WW_DEVICE PowerOfTwo fp16_scale(const Floats<kCount> (&weights)[kConfig.streams][kHeldRows]) {
    float largest = 0.0F;
#pragma unroll
    for (int k = 0; k < kConfig.streams * kHeldRows * kCount; ++k) {
      largest = fmaxf(largest, fabsf(weights[k / kCount / kHeldRows][k / kCount % kHeldRows][k % kCount]));
    }
    return PowerOfTwo(__uint_as_float(__reduce_max_sync(kAllLanes, __float_as_uint(largest))));
  }

  template <int kCount>
  WW_DEVICE Floats<kCount> load_bias(int column) const {
    return in.bias != nullptr && column < in.columns ? Floats<kCount>::at(in.bias + column)
                                                     : Floats<kCount>{};
  }
};

}  // namespace warpwright::mhc
