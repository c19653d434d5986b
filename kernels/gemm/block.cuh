// One block's place in the grid and its shared memory: what producer and consumers both know.
#pragma once

#include "kernels/gemm/experts.cuh"
#include "kernels/gemm/spec.hpp"
#include "kernels/ptx/sync.cuh"

namespace warpwright::gemm {

struct Tile {
  int batch;
  int b_batch;   // the same, or the expert
  int m, m_end;  // rows of D
  int n, n_end;  // columns of D
  int part;      // of B
  int b_row;     // within that part
};

// A stage, and the parity of its barriers' phase, which flips each time that the stages wrap round.
template <int kStages>
struct PipelinePosition {
  int stage = 0;
  u32 parity = 0;

  WW_DEVICE void advance() {
    if (++stage == kStages) {
      stage = 0;
      parity ^= 1;
    }
  }

  WW_DEVICE void skip(int steps) {
    parity ^= (stage + steps) / kStages & 1;
    stage = (stage + steps) % kStages;
  }
};

template <KernelSpec kSpec>
struct Block {
  static constexpr Tiling kT = kSpec.tiling;
  static constexpr Operands kO = kSpec.operands;
  static constexpr Geometry kG = geometry_of(kSpec);
  // The experts divide A's stored rows, which lie along M or along K.
  static constexpr bool kGrouped = kO.expert_slots > 0 && !kO.a_major_m;
  static constexpr bool kGroupedK = kO.expert_slots > 0 && kO.a_major_m;
  static constexpr bool kTrims = kG.widest_trim > 0;
  static constexpr bool kBlockScaled = kO.loads_scales();
  // The accumulators hold int32 bits.
  static constexpr bool kExact = kO.a.element == Element::int8 && !kO.promoted;
  // Scales and narrow weights are read by each warp on its own, so each must say when it is done.
  static constexpr bool kWarpsRelease = kO.b.block_scaled();
  using Position = PipelinePosition<kT.stages>;
  using Accumulators = float[kG.blocks][kT.cols / 2];

  const GemmParams& params;
  u32 smem;
  int worker;
  u32 rank;  // in the cluster: along M fastest, then N, then K
  int expert_patches = 0;

  WW_DEVICE Block(const GemmParams& launch, u32 shared) : params(launch), smem(shared) {
    // A stream-K worker waits for later workers. Counting from the end makes those the earlier blocks, which
    // are already running however few SMs are free.
    const int cluster_index = blockIdx.x / kG.cluster;
    worker = kT.stream_k ? params.schedule.workers - 1 - cluster_index : cluster_index;
    if (kG.placeable && params.placed) worker = params.worker_of[cluster_index];
    rank = blockIdx.x % kG.cluster;
  }

  // Each narrow format has kernels enough, so they are told this at launch.
  WW_DEVICE bool constant_b() const { return kO.widened() ? params.constant_b : kO.constant_b; }

  WW_DEVICE int m_rank() const { return rank % kT.cluster_m; }
  WW_DEVICE int n_rank() const { return rank / kT.cluster_m % kT.cluster_n; }
  WW_DEVICE int k_rank() const { return kT.cluster_k == 1 ? 0 : rank / kG.multicast; }

  WW_DEVICE u32 a_tile(int stage) const { return smem + stage * kG.stage_bytes; }
  WW_DEVICE u32 b_tile(int stage) const { return a_tile(stage) + kG.a_bytes; }
  WW_DEVICE u32 stage_full(int stage) const { return smem + kG.barrier_offset + 8 * stage; }
  WW_DEVICE u32 stage_empty(int stage) const { return stage_full(kT.stages + stage); }
  // A consumer's own barrier: its turn under pingpong, or its inbox under a K split.
  WW_DEVICE u32 consumer_barrier(int consumer) const { return stage_full(2 * kT.stages + consumer); }

  WW_DEVICE auto experts() const {
    constexpr int kRowStep = kT.pingpong && kT.cluster_m == 1 ? kG.trim_step : 0;
    return ExpertTable<kO.expert_slots, kG.tile_m * kT.cluster_m, kRowStep>(params, smem + kG.table_offset);
  }

  // Under a grouped K, an expert without rows still takes a step, of zeros.
  WW_DEVICE int steps_of(int expert) const {
    return greater(1U, ceil_div<u32>(experts().rows_of(expert), kT.tile_k));
  }

  struct Pieces : PieceWalk {
    const Block& block;

    WW_DEVICE bool next(Piece& piece) {
      if (!PieceWalk::next(piece)) return false;
      if constexpr (kGroupedK)
        piece.end_step = block.steps_of(block.params.schedule.order.per_matrix.quotient(piece.patch));
      return true;
    }
  };

  WW_DEVICE Pieces pieces() const {
    Pieces walk{{params.schedule, worker, kT.stream_k, k_rank(), kT.cluster_k}, *this};
    if constexpr (kGrouped) walk.end_at(expert_patches);
    return walk;
  }

  // A patch may hang over the edge. The spare blocks then get tiles that load and store nothing.
  WW_DEVICE Tile tile(int patch_index) const {
    if constexpr (kGrouped) {
      const ExpertPatch patch = experts().at(patch_index);
      const int m = patch.m + m_rank() * kG.tile_m;
      const int n = (patch.n * kT.cluster_n + n_rank()) * kG.out_n;
      return expert_tile(patch.expert, m, lesser(m + kG.tile_m, patch.m_end), n);
    }
    const Patch patch = params.schedule.order.at(patch_index);
    const int m = (patch.m * kT.cluster_m + m_rank()) * kG.tile_m;
    const int across = patch.n * kT.cluster_n + n_rank();
    const int part = (across >= params.part_first_tile[1]) + (across >= params.part_first_tile[2]);
    const int b_row = (across - params.part_first_tile[part]) * kG.out_n;
    const int n = params.part_first_column[part] + b_row;
    return {patch.batch, patch.batch,
            m,           lesser(m + kG.tile_m, params.m),
            n,           lesser(n + kG.out_n, params.part_first_column[part + 1]),
            part,        b_row};
  }

  // The stage's full barrier orders these two.
  WW_DEVICE void name_tile(int stage, const Tile& tile) const {
    ptx::store_shared_vector(smem + kG.names_offset + kNameBytes * stage,
                             {u32(tile.b_batch), u32(tile.m), u32(tile.m_end), u32(tile.n)});
  }

  WW_DEVICE Tile named_tile(int stage) const {
    const uint4 name = ptx::load_shared_vector(smem + kG.names_offset + kNameBytes * stage);
    return expert_tile(name.x, name.y, name.z, name.w);
  }

  WW_DEVICE Tile expert_tile(int expert, int m, int m_end, int n) const {
    return {0, expert, m, m_end, n, lesser(n + kG.out_n, params.part_first_column[1]), 0, n};
  }

  WW_DEVICE void init_barriers() const {
#pragma unroll
    for (int stage = 0; stage < kT.stages; ++stage) {
      ptx::mbarrier_init(stage_full(stage), kBlockScaled ? 1 + 32 : 1);
      ptx::mbarrier_init(stage_empty(stage),
                         kG.sharers * kT.consumers_k * kG.multicast * (kWarpsRelease ? 4 : 1));
    }
#pragma unroll
    for (int consumer = 0; consumer < kT.consumers; ++consumer) {
      ptx::mbarrier_init(consumer_barrier(consumer), kT.pingpong ? 4 : 1);
    }
    ptx::fence_mbarrier_init();
  }
};

// One thread of a consumer warpgroup.
struct ConsumerThread {
  int consumer;
  int warp;    // 0 to 3
  int thread;  // 0 to 127

  // True in one thread of the warpgroup, always the same.
  WW_DEVICE bool leads() const { return warp == 0 && ptx::elect_one(); }
  WW_DEVICE int lane() const { return thread % 32; }
  WW_DEVICE void sync_warpgroup() const { ptx::named_barrier(2 + consumer, kWarpgroup); }
};

template <class B>
WW_DEVICE void sync_consumers() {
  ptx::named_barrier(1, B::kT.consumers * kWarpgroup);
}

// Consumers that share a tile take its blocks of 64 rows in turn. Under swapped swiglu that gives each of
// them a block of gates and the matching block of up projections.
template <class B>
WW_DEVICE int first_row(int consumer, int row_block) {
  return kMmaRows * (row_block * B::kG.sharers + (B::kG.sharers == 1       ? 0
                                                  : B::kT.consumers_k == 1 ? consumer
                                                                           : consumer % B::kG.sharers));
}

// Where a consumer's share of each stage's K starts.
template <class B>
WW_DEVICE int first_depth(int consumer) {
  return B::kT.consumers_k == 1 ? 0 : consumer / B::kG.sharers * (B::kT.tile_k / B::kT.consumers_k);
}

}  // namespace warpwright::gemm
