// One thread's way from a stage's narrow weights to fragments in its registers.
//
// It goes by batches: 64 of K for one block of 64 rows. `read` fetches a batch's codes and any new scales,
// and `widen` makes its four fragments. K counts from the start of this consumer's share of the stage.
#pragma once

#include "kernels/gemm/block_scales.cuh"
#include "kernels/gemm/widen.cuh"

namespace warpwright::gemm {

constexpr int kBatchDepth = 64;
using BatchFragments = FragmentPairs[kBatchDepth / 16];

template <class B>
class PackedWeights {
  static constexpr Geometry kG = B::kG;
  static constexpr OperandFormat kFormat = B::kO.b;
  static constexpr int kGroup = kFormat.scale.depth;
  static constexpr int kGroups = greater(1, kBatchDepth / kGroup);  // in a batch
  static constexpr int kChunkDepth = PackedLayout{kFormat}.chunk_depth();
  static constexpr int kChunkBytes = PackedLayout{kFormat}.chunk_bytes();
  static constexpr int kStripBytes = B::kT.tile_k / kChunkDepth * kChunkBytes;
  using Group = Widener<kFormat.element, kFormat.scale.element, B::kO.a.element, !kG.scales_sums>;

 public:
  static constexpr float kShortfall = Group::kShortfall;

  struct Batch {
    uint4 codes;
    u32 scales[kGroups], zeros;
  };

  WW_DEVICE PackedWeights(const B& block, ConsumerThread me) {
    constexpr PackedLayout kLayout{kFormat};
    const u32 chunk = block.b_tile(0) + (first_row<B>(me.consumer, 0) / kStripRows + me.warp) * kStripBytes +
                      first_depth<B>(me.consumer) / kChunkDepth * kChunkBytes;
    codes_ = chunk + 16 * me.lane();
    scales_ = chunk + kLayout.scale_at(me.lane() / 4 % 8, 0);
    zeros_ = chunk + kLayout.zeros_at(me.lane() / 4 % 8);
  }

  WW_DEVICE void read(Batch& batch, int stage, int block, int k) const {
    constexpr PackedLayout kLayout{kFormat};
    const int row = first_row<B>(0, block);
    const u32 chunk = stage * kG.stage_bytes + row / kG.out_n * kG.b_half_bytes +
                      row % kG.out_n / kStripRows * kStripBytes + k / kChunkDepth * kChunkBytes;
    batch.codes = ptx::load_shared_vector(codes_ + chunk + kLayout.word_at(0, k % kChunkDepth));
    if (k % kGroup != 0) return;
    const u32 scales = scales_ + chunk + kLayout.scale_at(0, k % kChunkDepth) - kLayout.scales_start();
#pragma unroll
    for (int i = 0; i < kGroups; ++i) {
      if (kLayout.has_zeros() || i == 0) batch.scales[i] = ptx::load_shared_int(scales + 4 * i);
    }
    if constexpr (kLayout.has_zeros()) batch.zeros = ptx::load_shared_u16(zeros_ + chunk);
  }

  WW_DEVICE void widen(const Batch& batch, int block, int k, BatchFragments& fragments) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int at = k + 16 * i;
      const int group = 16 * i / kGroup;
      const u32 scales = kFormat.element == Element::int4
                             ? batch.scales[group]
                             : __byte_perm(batch.scales[0], 0, 0x4140 + 0x202 * group);
      if (at % kGroup == 0) groups_[block].set(scales, batch.zeros >> at % kChunkDepth / kGroup * 4);
      groups_[block].widen((&batch.codes.x)[i], fragments[i]);
    }
  }

  // Of the group that was widened last.
  WW_DEVICE float2 scales(int block) const { return groups_[block].exact; }

 private:
  u32 codes_, scales_, zeros_;  // in stage 0
  Group groups_[kG.blocks];
};

// These lie as in the user's tensor, but swizzled. A fragment's pairs are not neighbours there.
template <class B>
class Fp8Weights {
  static constexpr Geometry kG = B::kG;
  using Group = Widener<B::kO.b.element, B::kO.b.scale.element, B::kO.a.element, !kG.scales_sums>;

 public:
  static constexpr float kShortfall = Group::kShortfall;

  struct Batch {
    u32 codes[4][4];
    float scales[2];
  };

  WW_DEVICE Fp8Weights(const B& block, ConsumerThread me) {
    const int row = first_row<B>(me.consumer, 0) + 16 * me.warp + me.lane() / 4;
    const int slab = first_depth<B>(me.consumer) / kScaleBlock;
    codes_ = block.b_tile(0) + ptx::swizzle_128((slab * kG.tile_n + row) * kSlabRowBytes) + me.lane() % 4 * 2;
    scales_ = slab_scales_at(block, 0, slab) + 4 * row;
  }

  WW_DEVICE void read(Batch& batch, int stage, int block, int k) const {
    const int row = k / kScaleBlock * kG.tile_n + first_row<B>(0, block);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const u32 line = ((codes_ + stage * kG.stage_bytes) ^ (k % kScaleBlock + 16 * i)) + row * kSlabRowBytes;
#pragma unroll
      for (int pair = 0; pair < 4; ++pair)
        batch.codes[i][pair] = ptx::load_shared_u16(line + pair % 2 * 8 * kSlabRowBytes + pair / 2 * 8);
    }
    if (k % kScaleBlock != 0) return;
#pragma unroll
    for (int line = 0; line < 2; ++line)
      batch.scales[line] = ptx::load_shared_float(scales_ + 4 * (stage * kG.stage_scales + row + 8 * line));
  }

  WW_DEVICE void widen(const Batch& batch, int block, int k, BatchFragments& fragments) {
    if (k % kScaleBlock == 0) groups_[block].exact = {batch.scales[0], batch.scales[1]};
#pragma unroll
    for (int i = 0; i < 16; ++i)
      fragments[i / 4][i % 4] = groups_[block].widen(batch.codes[i / 4][i % 4], i % 2);
  }

  WW_DEVICE float2 scales(int block) const { return groups_[block].exact; }

 private:
  u32 codes_, scales_;  // in stage 0
  Group groups_[kG.blocks];
};

template <class B, bool kPacked = B::kO.b.packed()>
struct NarrowWeights : PackedWeights<B> {
  using PackedWeights<B>::PackedWeights;
};

template <class B>
struct NarrowWeights<B, false> : Fp8Weights<B> {
  using Fp8Weights<B>::Fp8Weights;
};

}  // namespace warpwright::gemm
