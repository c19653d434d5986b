// A consumer warpgroup's multiplication of one piece.
#pragma once

#include "kernels/gemm/block.cuh"
#include "kernels/ptx/wgmma.cuh"

namespace warpwright::gemm {

// Finds the tensor cores' operands in a stage.
template <bool kMajorMn, int kExtent, int kDepth>
struct OperandLayout {
  static constexpr bool kTransposed = kMajorMn;
  static constexpr u32 kSlabBytes = kMajorMn ? kDepth * kSlabRowBytes : 16;

  // In descriptor units, for a row that is a multiple of 64 and a k that is one of 16.
  WW_DEVICE static u32 offset(int row, int k) {
    const int bytes = kMajorMn ? row * kDepth * 2 + k * kSlabRowBytes
                               : (k / kSlab * kExtent + row) * kSlabRowBytes + k % kSlab * 2;
    return bytes / 16;
  }
};

template <class B>
class MainLoop {
  static constexpr Tiling kT = B::kT;
  static constexpr Operands kO = B::kO;
  static constexpr Geometry kG = B::kG;
  using Rows = OperandLayout<kT.swapped ? kO.b_major_n : kO.a_major_m, kT.rows, kT.depth>;
  using Cols = OperandLayout<kT.swapped ? kO.a_major_m : kO.b_major_n, kT.cols, kT.depth>;

 public:
  WW_DEVICE MainLoop(const B& block, ConsumerThread me) : block_(block), me_(me) {
    const u32 a = block.a_tile(0);
    const u32 b = block.b_tile(0);
    rows_ = ptx::wgmma_descriptor(kT.swapped ? b : a, Rows::kSlabBytes) +
            Rows::offset(first_row<B>(me.consumer, 0), 0);
    cols_ = ptx::wgmma_descriptor(kT.swapped ? a : b, Cols::kSlabBytes);

    // One thread releases each stage in each block that shares loads, spread over the four warps.
    const int target = me.lane() * 4 + me.warp;
    releases_ = target < kG.multicast;
    empty_ = block.stage_empty(0);
    if constexpr (kG.multicast > 1) {
      empty_ = ptx::map_to_rank(empty_, block.k_rank() * kG.multicast + (releases_ ? target : 0));
    }
  }

  // Passes over the stages that the other consumer of a pingpong pair takes.
  WW_DEVICE void skip(const Piece& piece) { position_.skip(piece.end_step - piece.first_step); }

  // `meanwhile(steps so far)` runs in each step, while the tensor cores are busy.
  template <class Meanwhile>
  WW_DEVICE void multiply(typename B::Sums& sums, const Piece& piece, Meanwhile meanwhile) {
    if constexpr (kT.pingpong) {
      // Without turns, a consumer that has skipped ahead would mistake an earlier lap of the ring for its
      // own.
      ptx::mbarrier_wait(block_.consumer_barrier(me_.consumer), turn_parity_ ^ (me_.consumer == 0));
      turn_parity_ ^= 1;
    }
    int previous = 0;
#pragma unroll 1
    for (int step = piece.first_step; step < piece.end_step; ++step) {
      const bool first = step == piece.first_step;
      ptx::mbarrier_wait(block_.stage_full(position_.stage), position_.parity);
      issue(sums, first);
      if (kT.pingpong && step + 1 == piece.end_step && me_.lane() == 0) {
        ptx::mbarrier_arrive(block_.consumer_barrier(me_.consumer ^ 1));
      }
      ptx::wgmma_wait<1>();
      if (!first) release(previous);
      previous = position_.stage;
      position_.advance();
      meanwhile(step - piece.first_step);
    }
    ptx::wgmma_wait<0>();
#pragma unroll
    for (int block = 0; block < kG.blocks; ++block) ptx::pin_registers(sums[block]);
    release(previous);
  }

 private:
  WW_DEVICE void issue(typename B::Sums& sums, bool first) const {
    const u32 stage = position_.stage * (kG.stage_bytes / 16);
    ptx::wgmma_fence();
#pragma unroll
    for (int k = 0; k < kT.depth; k += 16) {
#pragma unroll
      for (int block = 0; block < kG.blocks; ++block) {
        ptx::wgmma<kO.input, Rows::kTransposed, Cols::kTransposed>(
            sums[block], rows_ + stage + Rows::offset(first_row<B>(0, block), k),
            cols_ + stage + Cols::offset(0, k), k > 0 || !first);
      }
    }
    ptx::wgmma_commit();
  }

  WW_DEVICE void release(int stage) const {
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
