// A consumer warpgroup's multiplication of one piece.
#pragma once

#include "kernels/gemm/block_scales.cuh"
#include "kernels/gemm/narrow_weights.cuh"
#include "kernels/ptx/wgmma.cuh"

namespace warpwright::gemm {

// Finds the tensor cores' operands in a stage.
template <Element kType, bool kMajorMn, int kExtent, int kTileK>
struct OperandLayout {
  static constexpr Element kElement = kType;
  static constexpr bool kTransposed = kMajorMn;
  static constexpr u32 kSlabBytes = kMajorMn ? kTileK * kSlabRowBytes : 16;

  // In descriptor units, for a row that is a multiple of 64 and a multiple of 32 bytes along K.
  WW_DEVICE static u32 offset(int row, int k) {
    const int k_bytes = k * (bits(kType) / 8);
    const int bytes =
        kMajorMn ? row * kTileK * 2 + k_bytes / 2 * kSlabRowBytes
                 : (k_bytes / kSlabRowBytes * kExtent + row) * kSlabRowBytes + k_bytes % kSlabRowBytes;
    return bytes / 16;
  }
};

template <Element kInput>
struct AccumulatorOf {
  using Type = float;
};

template <>
struct AccumulatorOf<Element::int8> {
  using Type = int;
};

template <int kValue>
struct Columns {
  static constexpr int kCount = kValue;

  // The accumulators of these first columns, in a block of rows.
  template <class Accumulator, int kAll>
  WW_DEVICE static auto& of(Accumulator (&acc)[kAll]) {
    return reinterpret_cast<Accumulator(&)[kCount / 2]>(acc);
  }
};

template <class B>
class MainLoop {
  static constexpr Tiling kT = B::kT;
  static constexpr Operands kO = B::kO;
  static constexpr Geometry kG = B::kG;
  static constexpr int kMmaK = kG.slab / 4;
  using Rows = OperandLayout<(kT.swapped ? kO.b : kO.a).element, kT.swapped ? kO.b_major_n : kO.a_major_m,
                             kT.rows, kT.tile_k>;
  using Cols = OperandLayout<(kT.swapped ? kO.a : kO.b).element, kT.swapped ? kO.a_major_m : kO.b_major_n,
                             kT.cols, kT.tile_k>;

 public:
  WW_DEVICE MainLoop(const B& block, ConsumerThread me) : block_(block), me_(me) {
    const u32 a = block.a_tile(0);
    const u32 b = block.b_tile(0);
    rows_ = ptx::wgmma_descriptor(kT.swapped ? b : a, Rows::kSlabBytes) +
            Rows::offset(first_row<B>(me.consumer, 0), 0);
    cols_ = ptx::wgmma_descriptor(kT.swapped ? a : b, Cols::kSlabBytes) +
            Cols::offset(0, first_depth<B>(me.consumer));

    // One thread of the warp or the warpgroup releases each stage in each block that shares loads.
    const int target = B::kWarpsRelease ? me.lane() : me.lane() * 4 + me.warp;
    releases_ = target < kG.multicast;
    empty_ = block.stage_empty(0);
    if constexpr (kG.multicast > 1) {
      empty_ = ptx::map_to_rank(empty_, block.k_rank() * kG.multicast + (releases_ ? target : 0));
    }
  }

  // Passes over the stages that the other consumer of a pingpong pair takes.
  WW_DEVICE void skip(const Piece& piece) { position_.skip(piece.end_step - piece.first_step); }

  // After the last piece: waits until every consumer is done with a stage, which is then this one's alone.
  WW_DEVICE u32 drained_stage() {
    position_.skip(me_.consumer);
    ptx::mbarrier_wait(block_.stage_empty(position_.stage), position_.parity ^ 1);
    return block_.a_tile(position_.stage);
  }

  // Waits for the next piece's first stage.
  WW_DEVICE Tile named_tile() const {
    ptx::mbarrier_wait(block_.stage_full(position_.stage), position_.parity);
    return block_.named_tile(position_.stage);
  }

  // `meanwhile(steps so far)` runs in each step, while the tensor cores are busy. Once `idle()` holds, the
  // accumulators are not wanted, and the remaining stages are only passed on. If the block trims its tiles,
  // only the first `tokens` columns are wanted.
  template <class Meanwhile, class Idle>
  WW_DEVICE void multiply(typename B::Accumulators& acc, const Piece& piece, int tokens, Meanwhile meanwhile,
                          Idle idle) {
    if constexpr (kT.pingpong) {
      // Without turns, a consumer that has skipped ahead would mistake an earlier phase for its own.
      ptx::mbarrier_wait(block_.consumer_barrier(me_.consumer), turn_parity_ ^ (me_.consumer == 0));
      turn_parity_ ^= 1;
    }
    int step = piece.first_step;
    if constexpr (kO.widened()) {
      for_each_accumulator([&](int block, int i) { acc[block][i] = 0; });
      for (auto& block : acc) ptx::pin_registers(block);
      trimmed(tokens, [&](auto columns) { widen(acc, columns, piece, step, meanwhile); });
      for_each_accumulator([&](int block, int i) { acc[block][i] *= NarrowWeights<B>::kShortfall; });
    } else if constexpr (kO.promoted) {
      promote(acc, piece, step, meanwhile, idle);
    } else if constexpr (B::kExact) {
      int exact[kG.blocks][kT.cols / 2] = {};  // undefined, they would be kept from the last tile
      accumulate(exact, Columns<kT.cols>{}, piece, step, meanwhile, idle);
      for_each_accumulator([&](int block, int i) { acc[block][i] = __int_as_float(exact[block][i]); });
    } else {
      if constexpr (B::kTrims) for_each_accumulator([&](int block, int i) { acc[block][i] = 0; });
      trimmed(tokens, [&](auto columns) { accumulate(acc, columns, piece, step, meanwhile, idle); });
    }
    if constexpr (B::kGrouped || kSkipsPadding) pass_on(step, piece.end_step);
  }

 private:
  static constexpr bool kSkipsPadding = kT.consumers_k > 1;
  // Of a staggered tile: the last steps, which a consumer takes only once the one before it has finished.
  static constexpr int kLead = lesser(kT.stages - 1, kG.staging_in_stages ? 4 : 2);
  static constexpr int kStaggerBarrier = 8;  // after the consumers' own
  static constexpr int kUnitCols = kT.cols / kG.splits;

  struct Partial {
    typename AccumulatorOf<kO.a.element>::Type acc[kUnitCols / 2];
    UnitFactors<B> factors;
    int stage;
  };

  template <class Visit>
  WW_DEVICE static void for_each_accumulator(Visit visit) {
#pragma unroll
    for (int i = 0; i < kG.accumulators; ++i) visit(i / (kT.cols / 2), i % (kT.cols / 2));
  }

  WW_DEVICE void pass_on(int step, int end_step) {
    constexpr bool kKeepsPace = B::kGrouped && !kO.widened() && kG.sharers > 1;
    const u32 start = kKeepsPace ? ptx::sm_clock() : 0;
    u32 due = 0;
#pragma unroll 1
    for (; step < end_step; ++step, position_.advance()) {
      ptx::mbarrier_wait(block_.stage_full(position_.stage), position_.parity);
      if constexpr (kKeepsPace) {
        due += block_.params.idle_step_clocks;
        while (ptx::sm_clock() - start < due) __nanosleep(64);
      }
      me_.sync_warpgroup();  // or a slow warp could miss a phase
      release(position_.stage);
    }
  }

  // Calls work(columns) with the least width that holds the tokens.
  template <int kCount = kG.trim_step, class Work>
  WW_DEVICE static void trimmed(int tokens, Work work) {
    if constexpr (kCount > kG.widest_trim || kCount == 0) {
      work(Columns<kT.cols>{});
    } else {
      tokens > kCount ? trimmed<kCount + kG.trim_step>(tokens, work) : work(Columns<kCount>{});
    }
  }

  // Leaves the accumulators to the tensor cores, which always have the next stage's work queued.
  template <class Accumulator, class Used, class Meanwhile, class Idle>
  WW_DEVICE void accumulate(Accumulator (&acc)[kG.blocks][kT.cols / 2], Used, const Piece& piece, int& step,
                            Meanwhile meanwhile, Idle idle) {
    int previous = 0;
    // In a shorter piece, a consumer could reach the next piece's barrier before its follower has left this.
    const bool staggers = kG.staggers && piece.end_step - piece.first_step > kT.stages;
    const int pause = staggers && me_.consumer > 0 ? piece.end_step - kLead : -1;
#pragma unroll 1
    do {
      const bool first = step == piece.first_step;
      if (kG.staggers && step == pause) ptx::named_barrier(kStaggerBarrier + me_.consumer, 2 * kWarpgroup);
      ptx::mbarrier_wait(block_.stage_full(position_.stage), position_.parity);
      ptx::wgmma_fence();
#pragma unroll
      for (int k = 0; k < kT.tile_k; k += kMmaK) {
#pragma unroll
        for (int block = 0; block < kG.blocks; ++block)
          issue(Used::of(acc[block]), block, 0, step, k, k > 0 || !first);
      }
      ptx::wgmma_commit();
      pass_turn(piece, step);
      ptx::wgmma_wait<1>();
      if (!first) release(previous);
      previous = position_.stage;
      position_.advance();
      meanwhile(step - piece.first_step);
    } while (++step < piece.end_step && !idle());
    if (staggers && me_.consumer + 1 < kT.consumers)
      ptx::named_barrier_arrive(kStaggerBarrier + me_.consumer + 1, 2 * kWarpgroup);
    ptx::wgmma_wait<0>();
#pragma unroll
    for (int block = 0; block < kG.blocks; ++block) ptx::pin_registers(Used::of(acc[block]));
    release(previous);
  }

  // Widens each batch of weights into one of two sets of registers, while the tensor cores read the other.
  template <class Used, class Meanwhile>
  WW_DEVICE void widen(typename B::Accumulators& acc, Used, const Piece& piece, int& step,
                       Meanwhile meanwhile) {
    using Weights = NarrowWeights<B>;
    constexpr int kBatches = kT.tile_k / kT.consumers_k / kBatchDepth * kG.blocks;
    static_assert(kBatches % 2 == 0);
    constexpr bool kQueues = Used::kCount > kWidestUnqueued;  // one product behind the other
    const auto depth_of = [](int batch) { return batch / kG.blocks * kBatchDepth; };
    Weights weights(block_, me_);
    BatchFragments fragments[2];
    int previous = 0;
    typename B::Accumulators of_group = {};
    float2 scales[kG.blocks] = {};
    auto& sums = kG.scales_sums ? of_group : acc;
    const auto add_group = [&](int block) {
      ptx::pin_registers(Used::of(of_group[block]));
#pragma unroll
      for (int i = 0; i < Used::kCount / 2; ++i)
        acc[block][i] =
            __fmaf_rn(i / 2 % 2 == 0 ? scales[block].x : scales[block].y, of_group[block][i], acc[block][i]);
      ptx::pin_registers(Used::of(acc[block]));
    };
    // In K's last step, this consumer's share may be only padding.
    const bool skips_last =
        kSkipsPadding && piece.end_step - step > 1 &&
        (piece.end_step - 1) * kT.tile_k + first_depth<B>(me_.consumer) >= block_.params.k;
    const int end_step = __shfl_sync(~0U, piece.end_step - skips_last, 0);  // or each step would work it out
#pragma unroll 1
    do {
      ptx::mbarrier_wait(block_.stage_full(position_.stage), position_.parity);
      typename Weights::Batch codes;
      // Only after a wait, or ptxas would widen ahead into more registers than there are.
      const auto read = [&](int batch) {
        if (batch < kBatches) weights.read(codes, position_.stage, batch % kG.blocks, depth_of(batch));
      };
      read(0);
      u64 tokens = columns_at(0, step, 0);
      asm("" : "+l"(tokens));  // or each product's descriptor would be put together from its halves
#pragma unroll
      for (int batch = 0; batch < kBatches; ++batch) {
        const int block = batch % kG.blocks;
        BatchFragments& held = fragments[batch % 2];
        weights.widen(codes, block, depth_of(batch), held);
#pragma unroll
        for (FragmentPairs& fragment : held) ptx::pin_registers(fragment);
        if constexpr (!kQueues) {
          ptx::wgmma_wait<0>();
          read(batch + 1);
        }
        const bool starts_sums = kG.scales_sums && depth_of(batch) % kScaleBlock == 0;
        if constexpr (kG.scales_sums) {
          if (starts_sums) add_group(block);
          scales[block] = weights.scales(block);
        }
        ptx::wgmma_fence();
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          ptx::wgmma<kO.a.element, false, false>(Used::of(sums[block]), held[i],
                                                 tokens + depth_offset(depth_of(batch) + 16 * i),
                                                 i > 0 || !starts_sums);
        }
        ptx::wgmma_commit();
        if constexpr (kQueues) {
          ptx::wgmma_wait<1>();
          read(batch + 1);
        }
        // With a branch here, ptxas loses track of the fragments and serializes the products (C7513).
        if (batch == 0)
          ptx::mbarrier_arrive_if<(kG.multicast > 1)>(releases_ && step > piece.first_step,
                                                      empty_ + 8 * previous);
      }
      previous = position_.stage;
      position_.advance();
      meanwhile(step - piece.first_step);
    } while (++step < end_step);
    ptx::wgmma_wait<0>();
#pragma unroll
    for (int block = 0; block < kG.blocks; ++block)
      kG.scales_sums ? add_group(block) : ptx::pin_registers(Used::of(acc[block]));
    release(previous);
  }

  // Multiplies each unit of a stage from zero, and adds that to the accumulators while the tensor cores
  // multiply the next. A unit is one slab, one block of 64 rows, and all or half of the columns.
  template <class Meanwhile, class Idle>
  WW_DEVICE void promote(typename B::Accumulators& acc, const Piece& piece, int& step, Meanwhile meanwhile,
                         Idle idle) {
    constexpr int kUnits = kG.slabs * kG.blocks * kG.splits;
    constexpr int kRound = kUnits == 1 ? 2 : kUnits;  // after which the two partials are in the same places
    static_assert(kRound % 2 == 0);
    Partial partials[2];
    const auto start = [&](int unit) { start_unit(partials[unit % 2], unit % kUnits, piece, step); };
    const auto finish = [&](int unit, bool next_started) {
      finish_unit(acc, partials[unit % 2], unit % kUnits, next_started);
    };
    const auto overlap = [&](int units) {
#pragma unroll
      for (int unit = 0; unit < units; ++unit) {
        start(unit + 1);
        finish(unit, true);
      }
    };
    for_each_accumulator([&](int block, int i) { acc[block][i] = 0; });
    start(0);
    meanwhile(0);
    int left = (idle() ? 1 : piece.end_step - piece.first_step) * kUnits - 1;
#pragma unroll 1
    for (int round = 1; left >= kRound; left -= kRound, ++round) {
      overlap(kRound);
      meanwhile(round);
    }
    // Only single units end here, but without this way out ptxas serializes the products of any (C7514).
    if (left == 0) return finish(0, false);
    overlap(kRound - 1);
    finish(kRound - 1, false);
  }

  WW_DEVICE void start_unit(Partial& partial, int unit, const Piece& piece, int& step) {
    if (unit == 0) ptx::mbarrier_wait(block_.stage_full(position_.stage), position_.parity);
    ptx::wgmma_fence();
#pragma unroll
    for (int k = 0; k < kG.slab; k += kMmaK)
      issue(partial.acc, block_of(unit), column_of(unit), step, slab_of(unit) * kG.slab + k, k > 0);
    ptx::wgmma_commit();
    // Read a unit ahead: the tensor cores come first at shared memory, so the scales are long on their way.
    if constexpr (B::kBlockScaled) {
      partial.factors.read(slab_scales_at(block_, position_.stage, slab_of(unit)), me_, block_of(unit),
                           column_of(unit));
    }
    partial.stage = position_.stage;
    if (!ends_stage(unit)) return;
    pass_turn(piece, step++);
    position_.advance();
  }

  WW_DEVICE void finish_unit(typename B::Accumulators& acc, Partial& partial, int unit, bool next_started) {
    next_started ? ptx::wgmma_wait<1>() : ptx::wgmma_wait<0>();
    if (ends_stage(unit)) release(partial.stage);
    ptx::pin_registers(partial.acc);
    if constexpr (B::kBlockScaled) partial.factors.pin();
#pragma unroll
    for (int i = 0; i < kUnitCols / 2; ++i) {
      float& total = acc[block_of(unit)][column_of(unit) / 2 + i];
      const auto term = static_cast<float>(partial.acc[i]);
      total = B::kBlockScaled ? __fmaf_rn(partial.factors.of(i, column_of(unit)), term, total) : total + term;
    }
    ptx::pin_registers(acc[block_of(unit)]);  // or the next product would need registers of its own
  }

  WW_DEVICE static int column_of(int unit) { return unit % kG.splits * kUnitCols; }
  WW_DEVICE static int block_of(int unit) { return unit / kG.splits % kG.blocks; }
  WW_DEVICE static int slab_of(int unit) { return unit / kG.splits / kG.blocks; }
  WW_DEVICE static bool ends_stage(int unit) { return slab_of(unit + 1) == kG.slabs; }

  template <class Accumulator, int kCount>
  WW_DEVICE void issue(Accumulator (&acc)[kCount], int block, int col, int step, int k, bool add) const {
    const u64 rows = kO.norm && !kT.swapped ? normalized_at(step, k)
                                            : in_stage(rows_, Rows::offset(first_row<B>(0, block), k));
    ptx::wgmma<Rows::kElement, Rows::kTransposed, Cols::kTransposed, Cols::kElement>(
        acc, rows, columns_at(col, step, k), add);
  }

  // These give descriptors.
  WW_DEVICE u64 in_stage(u32 first, u32 offset) const {
    return ptx::kDescriptorHigh | (first + position_.stage * (kG.stage_bytes / 16) + offset);
  }

  WW_DEVICE u64 columns_at(int col, int step, int k) const {
    return kO.norm && kT.swapped ? normalized_at(step, k) : in_stage(cols_, Cols::offset(col, k));
  }

  // What a descriptor of the columns gains from K's start in a step to `k`.
  WW_DEVICE u32 depth_offset(int k) const {
    return kO.norm ? norm_rows(block_.params.m) * k / 8 : Cols::offset(0, k);
  }

  WW_DEVICE u64 normalized_at(int step, int k) const {
    const int height = norm_rows(block_.params.m);
    const int first = step * kT.tile_k + first_depth<B>(me_.consumer);
    return ptx::unswizzled_descriptor(block_.smem + kG.resident_offset + 2 * height * first, 16 * height) +
           height * k / 8;
  }

  WW_DEVICE void pass_turn(const Piece& piece, int step) const {
    if (kT.pingpong && step + 1 == piece.end_step && me_.lane() == 0) {
      ptx::mbarrier_arrive(block_.consumer_barrier(me_.consumer ^ 1));
    }
  }

  WW_DEVICE void release(int stage) const {
    if constexpr (B::kWarpsRelease) __syncwarp();
    if (!releases_) return;
    if constexpr (kG.multicast > 1) {
      ptx::mbarrier_arrive_remote(empty_ + 8 * stage);
    } else {
      ptx::mbarrier_arrive(empty_ + 8 * stage);
    }
  }

  const B& block_;
  ConsumerThread me_;
  typename B::Position position_;
  u32 rows_, cols_;  // descriptors for stage 0
  u32 empty_;
  bool releases_;
  u32 turn_parity_ = 0;
};

}  // namespace warpwright::gemm
