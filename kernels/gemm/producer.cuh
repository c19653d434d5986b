// The one thread that keeps the pipeline's stages full.
#pragma once

#include "kernels/gemm/block.cuh"
#include "kernels/ptx/tma.cuh"

namespace warpwright::gemm {

// What one tile loads of one operand in each step: `kExtent` rows of M or N, out of `kPitch` in the stage.
//
// TMA fills rows past the end with zeros, but takes several times as long over them as over real
// ones. So they are not loaded, and what the stage holds in their place reaches only results that are not
// stored. The edge box holds all the real rows, or `kRaggedRows` of them where the host cannot know how many.
template <OperandFormat kFormat, int kTileK, bool kMajorMn, int kExtent, int kPitch, int kRaggedRows = 0>
struct Source {
  static constexpr int kSlabDepth = slab_depth(kFormat);
  static constexpr int kSlabs = kTileK / kSlabDepth;

  const TensorMap* map;
  int row, batch;
  int bytes;
  int ragged_rows = 0;
  int first_k = 0;

  WW_DEVICE Source(const BoxMaps& maps, int first_row, int rows, int in_batch)
      : map(kMajorMn || rows == kExtent ? &maps.whole : &maps.edge),
        row(first_row),
        batch(in_batch),
        bytes(operand_bytes(round_up<u32>(greater(rows, 0), greater(kRaggedRows, 1)), kMajorMn, kSlabs)) {
    if (kRaggedRows > 0 && rows < kExtent) ragged_rows = rows;
  }

  // Calls move(offset in the stage, box origin) for each box.
  template <class Move>
  WW_DEVICE void for_each_box(int step, Move move) const {
    if constexpr (kMajorMn) {
#pragma unroll
      for (int at = 0; at < kExtent; at += kSlab) {
        if (at * kTileK * 2 < bytes) move(at * kTileK * 2, {row + at, first_k + step * kTileK, batch});
      }
    } else if (bytes > 0) {
      int at = 0;
#pragma unroll 1
      do {
#pragma unroll
        for (int slab = 0; slab < kSlabs; ++slab)
          move((slab * kPitch + at) * kSlabRowBytes, {step * kTileK + slab * kSlabDepth, row + at, batch});
        at += kRaggedRows;
      } while (at < ragged_rows);
    }
  }
};

// The same for packed weights. Their map has words of a chunk, chunks of a strip, and the strips of all
// matrices in a row. A tile at the edge takes what follows, which reaches no result.
template <OperandFormat kFormat, int kTileK, int kExtent>
struct PackedSource {
  const TensorMap* map;
  int strip;
  int bytes;

  WW_DEVICE PackedSource(const BoxMaps& maps, int first_row, int rows, int first_strip)
      : map(&maps.whole),
        strip(first_strip + first_row / kStripRows),
        bytes(rows > 0 ? packed_bytes(kFormat, kExtent, kTileK) : 0) {}

  template <class Move>
  WW_DEVICE void for_each_box(int step, Move move) const {
    constexpr int kChunks = kTileK / PackedLayout{kFormat}.chunk_depth();
    if (bytes > 0) move(0, {0, step * kChunks, strip});
  }
};

template <class B, bool kPacked = B::kO.b.packed()>
struct SourceOfB {
  using Type = Source<B::kO.b, B::kT.tile_k, B::kO.b_major_n, B::kG.out_n, B::kG.tile_n>;
};

template <class B>
struct SourceOfB<B, true> {
  using Type = PackedSource<B::kO.b, B::kT.tile_k, B::kG.out_n>;
};

// Holds a block's first step back until the previous kernel has ended, and lets the next ones follow
// `kClocks` apart. Filled at once, the early blocks' pipelines would queue ahead of a late block's first
// stage.
template <int kSteps, int kClocks>
class Start {
 public:
  WW_DEVICE explicit Start(bool is_over) : step_(is_over ? kSteps : 0) {}

  WW_DEVICE void await_step() {
    if (step_ == kSteps) return;
    if (kSteps == 1 || step_ == 0) {
      ptx::wait_for_prior_grids();
      if constexpr (kSteps > 1) first_clock_ = ptx::sm_clock();
    } else {
      ptx::spin_until([&] { return ptx::sm_clock() - first_clock_ >= step_ * kClocks; });
    }
    step_ = kSteps == 1 ? 1 : step_ + 1;
  }

 private:
  u32 step_;
  u32 first_clock_ = 0;
};

template <class B>
class Producer {
  static constexpr Tiling kT = B::kT;
  static constexpr Operands kO = B::kO;
  static constexpr Geometry kG = B::kG;
  static constexpr int kHalves = kG.halves;
  // Large tiles leave the producer too few registers, and their products are too long to gain.
  static constexpr bool kLoadsEarly = kG.entry_registers == 0;

  // A's first tile queues behind the early loads. Consumers that widen could not make up for a long wait.
  static constexpr int kMostEarlySteps =
      kO.widened() ? lesser(kT.stages, ceil_div(32 * 1024, kG.b_bytes)) : kT.stages;

  struct Sources {
    Source<kO.a, kT.tile_k, kO.a_major_m, kG.tile_m, kG.tile_m, B::kGrouped ? ragged_box_rows(kG.tile_m) : 0>
        a;
    typename SourceOfB<B>::Type b;
    Tile tile;

    // Under swiglu the up weights' map is as far into the next BoxMaps.
    WW_DEVICE const TensorMap* b_map(int half) const {
      return b.map + half * (sizeof(BoxMaps) / sizeof(TensorMap));
    }
  };

 public:
  WW_DEVICE explicit Producer(const B& block) : block_(block), params_(block.params) {}

  // For a block that cannot know its tiles yet.
  WW_DEVICE void prefetch_maps() const {
    for (int half = 0; half < kHalves; ++half) ptx::prefetch_tensor_map(&params_.b[half].whole);
    ptx::prefetch_tensor_map(B::kGrouped ? &params_.a.edge : &params_.a.whole);
  }

  // All that may happen while the previous kernel is still running.
  WW_DEVICE void warm_caches() const {
    Piece piece;
    if (!block_.pieces().next(piece)) return;
    const Sources from = sources(piece.patch);
    for (int half = 0; half < kHalves && from.b.bytes > 0; ++half) ptx::prefetch_tensor_map(from.b_map(half));
    if (from.a.bytes > 0) ptx::prefetch_tensor_map(from.a.map);
    const int early = early_steps(piece);
    const int end_step =
        lesser(piece.end_step, piece.first_step + params_.prefetch_steps + (kO.widened() ? 0 : early));
#pragma unroll 1
    for (int step = piece.first_step + early; step < end_step; ++step) {
      for (int half = 0; half < kHalves && loads_b(step); ++half) {
        from.b.for_each_box(
            step, [&](u32, ptx::BoxOrigin at) { ptx::tma_prefetch(from.b_map(half), at, params_.b_policy); });
      }
    }
  }

  WW_DEVICE void run() const {
    typename B::Position position;
    auto pieces = block_.pieces();
    Piece piece;
    bool more = pieces.next(piece);
    if (B::kGrouped && !more) return;
    Sources from = sources(more ? piece.patch : 0);
    const int early = more ? early_steps(piece) : 0;
#pragma unroll 1
    for (int stage = 0; stage < early; ++stage) fill_b(stage, from, piece.first_step + stage);
    if (early > 0) {
      if (Piece later; piece.first_step + early == piece.end_step && !decltype(pieces)(pieces).next(later))
        ptx::launch_dependents();  // the last weights are on their way
      ptx::wait_for_prior_grids();
    }
#pragma unroll 1
    for (int stage = 0; stage < early; ++stage, position.advance()) fill_a(stage, from, piece.first_step++);
    Start<kG.paced ? kT.stages : 1, kG.step_clocks / 2> start((kO.constant_b && kLoadsEarly) || early > 0);
    while (more) {
      const bool backwards = kG.may_alternate && params_.wave.quotient(piece.patch) % 2 != 0;
#pragma unroll 1
      for (int turn = piece.first_step; turn < piece.end_step; ++turn) {
        const int step = backwards ? piece.first_step + piece.end_step - 1 - turn : turn;
        ptx::mbarrier_wait(block_.stage_empty(position.stage), position.parity ^ 1);
        start.await_step();  // not ahead of the loop, or the compiler would find the tile only afterwards
        fill_b(position.stage, from, step);
        fill_a(position.stage, from, step);
        position.advance();
      }
      more = pieces.next(piece);
      if (more) from = sources(piece.patch);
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
  // Of the first piece: those whose B is loaded before the previous kernel has ended.
  WW_DEVICE int early_steps(const Piece& piece) const {
    return kLoadsEarly && block_.constant_b() ? lesser(kMostEarlySteps, piece.end_step - piece.first_step)
                                              : 0;
  }

  WW_DEVICE Sources sources(int patch) const {
    const Tile tile = block_.tile(patch);
    Sources from{{params_.a, tile.m, kO.norm ? 0 : tile.m_end - tile.m, tile.batch * params_.a_batch_step},
                 {params_.b[tile.part], tile.b_row, tile.n_end - tile.n, tile.b_batch * params_.b_batch_step},
                 tile};
    // These maps have a matrix that starts at each row. The first step begins before it, where TMA gives
    // zeros, so that the last ends with the expert's rows.
    if constexpr (B::kGroupedK) {
      from.a.batch = from.b.batch = block_.experts().row_start(tile.batch);
      from.a.first_k = from.b.first_k =
          block_.experts().rows_of(tile.batch) - block_.steps_of(tile.batch) * kT.tile_k;
    }
    return from;
  }

  // Blocks that share an operand load all of it in turn, which puts no limit on the tile's width.
  WW_DEVICE bool loads_a(int step) const { return static_cast<u32>(step) % kT.cluster_n == block_.n_rank(); }
  WW_DEVICE bool loads_b(int step) const { return static_cast<u32>(step) % kT.cluster_m == block_.m_rank(); }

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

  // Also tells the barrier how many bytes to expect, A's included.
  WW_DEVICE void fill_b(int stage, const Sources& from, int step) const {
    const u32 full = block_.stage_full(stage);
    if (kG.names_tiles && step == 0) block_.name_tile(stage, from.tile);
    ptx::mbarrier_arrive_expect(full, from.a.bytes + kHalves * from.b.bytes);  // whoever loads them
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
      if (!loads_b(step)) continue;
      from.b.for_each_box(step, [&](u32 offset, ptx::BoxOrigin at) {
        load<kT.cluster_m, 1>(block_.b_tile(stage) + half * kG.b_half_bytes + offset, from.b_map(half), at,
                              full, block_.rank - block_.m_rank(), params_.b_policy);
      });
    }
  }

  WW_DEVICE void fill_a(int stage, const Sources& from, int step) const {
    if (!loads_a(step)) return;
    const u32 full = block_.stage_full(stage);
    from.a.for_each_box(step, [&](u32 offset, ptx::BoxOrigin at) {
      load<kT.cluster_n, kT.cluster_m>(block_.a_tile(stage) + offset, from.a.map, at, full,
                                       block_.rank - block_.n_rank() * kT.cluster_m, ptx::kEvictNormal);
    });
  }

  const B& block_;
  const GemmParams& params_;
};

}  // namespace warpwright::gemm
