// The one thread that keeps the ring of stages full.
#pragma once

#include "kernels/gemm/block.cuh"
#include "kernels/ptx/tma.cuh"

namespace warpwright::gemm {

// Calls move(offset in the stage, box origin) for each box of `kExtent` rows of M or N in one step. `kPitch`
// is the whole operand's rows, of which these may be a half.
template <bool kMajorMn, int kExtent, int kPitch, int kDepth, class Move>
WW_DEVICE void for_each_box(int row, int k, int batch, Move move) {
  if constexpr (kMajorMn) {
#pragma unroll
    for (int at = 0; at < kExtent; at += kSlab) move(at * kDepth * 2, ptx::BoxOrigin{row + at, k, batch});
  } else {
#pragma unroll
    for (int at = 0; at < kDepth; at += kSlab) move(at * kPitch * 2, ptx::BoxOrigin{k + at, row, batch});
  }
}

template <class B>
class Producer {
  static constexpr Tiling kT = B::kT;
  static constexpr Operands kO = B::kO;
  static constexpr Geometry kG = B::kG;

 public:
  WW_DEVICE explicit Producer(const B& block) : block_(block), params_(block.params) {}

  // All that may happen while the previous kernel is still running.
  WW_DEVICE void warm_caches() const {
    Piece piece;
    if (!block_.pieces().next(piece)) return;
    const Tile tile = block_.tile(piece.patch);
    ptx::prefetch_tensor_map(&params_.b[tile.part]);
    if constexpr (kG.gated) ptx::prefetch_tensor_map(&params_.b[1]);
    ptx::prefetch_tensor_map(&params_.a);
    const int end_step = lesser(piece.end_step, piece.first_step + params_.prefetch_steps);
#pragma unroll 1
    for (int step = piece.first_step; step < end_step; ++step) {
      if (!loads_b(step)) continue;
      for_each_b_box(tile, step, [&](const TensorMap* map, u32, ptx::BoxOrigin at) {
        ptx::tma_prefetch(map, at, ptx::kEvictNormal);
      });
    }
  }

  WW_DEVICE void run() const {
    typename B::Position position;
    PieceWalk pieces = block_.pieces();
    Piece piece;
    bool more = pieces.next(piece);
    Tile tile = block_.tile(more ? piece.patch : 0);
    ptx::wait_for_prior_grids();
    if (params_.early_release) ptx::launch_dependents();
    while (more) {
#pragma unroll 1
      for (int step = piece.first_step; step < piece.end_step; ++step) {
        ptx::mbarrier_wait(block_.stage_empty(position.stage), position.parity ^ 1);
        fill(position.stage, tile, step);
        position.advance();
      }
      more = pieces.next(piece);
      if (more) tile = block_.tile(piece.patch);
    }
    ptx::launch_dependents();

    // Other blocks still arrive on this one's barriers, so it must outlive their last release.
    if constexpr (kG.multicast > 1) {
#pragma unroll 1
      for (int i = 0; i < kT.stages; ++i, position.advance()) {
        ptx::mbarrier_wait(block_.stage_empty(position.stage), position.parity ^ 1);
      }
    }
  }

 private:
  // Blocks that share an operand load all of it in turn, which puts no limit on the tile's width.
  WW_DEVICE bool loads_a(int step) const { return static_cast<u32>(step) % kT.cluster_n == block_.n_rank(); }
  WW_DEVICE bool loads_b(int step) const { return static_cast<u32>(step) % kT.cluster_m == block_.m_rank(); }

  template <class Move>
  WW_DEVICE void for_each_b_box(const Tile& tile, int step, Move move) const {
#pragma unroll
    for (int half = 0; half < (kG.gated ? 2 : 1); ++half) {
      const TensorMap* map = &params_.b[kG.gated ? half : tile.part];
      for_each_box<kO.b_major_n, kG.out_n, kG.tile_n, kT.depth>(
          tile.b_row, step * kT.depth, tile.batch * params_.b_batch_step,
          [&](u32 offset, ptx::BoxOrigin at) { move(map, offset + half * kG.out_n * kSlabRowBytes, at); });
    }
  }

  // To `kCount` blocks, `kStride` ranks apart, from `first_rank` on.
  template <int kCount, int kStride>
  WW_DEVICE void load(u32 to, const TensorMap* map, ptx::BoxOrigin at, u32 full, int first_rank,
                      u64 policy) const {
    if constexpr (kCount == 1) {
      ptx::tma_load(to, map, at, full, policy);
    } else {
      constexpr u32 kPattern = ((1U << kCount * kStride) - 1) / ((1U << kStride) - 1);
      ptx::tma_load_multicast(to, map, at, full, static_cast<u16>(kPattern << first_rank), policy);
    }
  }

  WW_DEVICE void fill(int stage, const Tile& tile, int step) const {
    const u32 full = block_.stage_full(stage);
    ptx::mbarrier_arrive_expect(full, kG.stage_bytes);  // whoever loads them, and zeros past the edge too
    if (loads_b(step)) {
      for_each_b_box(tile, step, [&](const TensorMap* map, u32 offset, ptx::BoxOrigin at) {
        load<kT.cluster_m, 1>(block_.b_tile(stage) + offset, map, at, full, block_.rank - block_.m_rank(),
                              params_.evict_b ? ptx::kEvictFirst : ptx::kEvictNormal);
      });
    }
    if (loads_a(step)) {
      for_each_box<kO.a_major_m, kG.tile_m, kG.tile_m, kT.depth>(
          tile.m, step * kT.depth, tile.batch * params_.a_batch_step, [&](u32 offset, ptx::BoxOrigin at) {
            load<kT.cluster_n, kT.cluster_m>(block_.a_tile(stage) + offset, &params_.a, at, full,
                                             block_.rank - block_.n_rank() * kT.cluster_m, ptx::kEvictNormal);
          });
    }
  }

  const B& block_;
  const GemmParams& params_;
};

}  // namespace warpwright::gemm
