// Who computes what. Shared with the host, which builds a Schedule and tests it.
//
// A worker is a cluster. A patch is the cluster_m x cluster_n tiles that one worker computes together. A step
// is one stage's tile_k of K.
#pragma once

#include "kernels/ptx/types.hpp"

namespace warpwright::gemm {

// Divides numbers under 2^31 with a multiplication: a real division would idle the tensor cores between
// tiles.
struct Divisor {
  int value = 1;
  u32 multiplier = 1U << 31;
  int shift = 31;

  Divisor() = default;
  WW_SHARED explicit Divisor(int divisor) : value(divisor) {
    while ((i64{1} << (shift - 31)) < divisor) ++shift;
    multiplier = static_cast<u32>(ceil_div<u64>(u64{1} << shift, divisor));
  }

  [[nodiscard]] WW_SHARED int quotient(int dividend) const {
    return static_cast<int>(static_cast<u64>(static_cast<u32>(dividend)) * multiplier >> shift);
  }
};

struct Patch {
  int batch, m, n;
};

// Patches are taken in bands of `group_m` rows, down each column of a band in turn, so that the workers of
// one wave cover a nearly square area and share their operands in the L2. Every other band runs backwards.
struct PatchOrder {
  Divisor per_matrix, per_band, band_rows, last_band_rows;
  int patches_n = 1;
  int last_band = 0;

  PatchOrder() = default;
  WW_SHARED PatchOrder(int patches_m, int across, int group_m)
      : per_matrix(patches_m * across),
        per_band(lesser(group_m, patches_m) * across),
        band_rows(lesser(group_m, patches_m)),
        last_band_rows((patches_m - 1) % band_rows.value + 1),
        patches_n(across),
        last_band((patches_m - 1) / band_rows.value) {}

  [[nodiscard]] WW_SHARED Patch at(int index) const {
    const int batch = per_matrix.quotient(index);
    index -= batch * per_matrix.value;
    const int band = per_band.quotient(index);
    index -= band * per_band.value;
    const Divisor rows = band == last_band ? last_band_rows : band_rows;
    const int column = rows.quotient(index);
    return {batch, band * band_rows.value + index - column * rows.value,
            band % 2 == 0 ? column : patches_n - 1 - column};
  }
};

// The first `whole_patches` are dealt out in turn. The steps of the `shared_patches` after them are laid end
// to end and cut into one even range for each worker: that is stream-K, and split-K when the cuts fall in the
// same places in every patch.
struct Schedule {
  PatchOrder order;
  int steps = 1;
  int workers = 1;
  int whole_patches = 0;
  int shared_patches = 0;  // if any, they hold at least one step for each worker

  [[nodiscard]] WW_SHARED int range_start(int worker) const {
    return static_cast<int>(static_cast<u64>(shared_patches * steps) * worker / workers);
  }
};

// Steps [first_step, end_step) of one patch.
struct Piece {
  int patch, first_step, end_step;
};

// One block's pieces, in order. Of a shared patch, the worker that has step 0 finishes it, and it is its last
// piece; each of the others has it as its first shared piece, and hands its partial sums over.
class PieceWalk {
 public:
  WW_SHARED PieceWalk(const Schedule& schedule, int worker, bool stream_k, int k_rank, int cluster_k)
      : schedule_(schedule),
        next_whole_(worker),
        end_whole_(schedule.whole_patches),
        first_step_(schedule.steps * k_rank / cluster_k),
        end_step_(schedule.steps * (k_rank + 1) / cluster_k),
        position_(stream_k ? schedule.range_start(worker) : 0),
        end_(stream_k ? schedule.range_start(worker + 1) : 0) {}

  // For a grouped product, whose patches the host cannot count.
  WW_SHARED void end_at(int whole_patches) { end_whole_ = whole_patches; }

  WW_SHARED bool next(Piece& piece) {
    if (next_whole_ < end_whole_) {
      piece = {next_whole_, first_step_, end_step_};
      next_whole_ += schedule_.workers;
      return true;
    }
    if (position_ >= end_) return false;
    const int first = position_ % schedule_.steps;
    const int count = lesser(schedule_.steps - first, end_ - position_);
    piece = {schedule_.whole_patches + position_ / schedule_.steps, first, first + count};
    position_ += count;
    return true;
  }

 private:
  const Schedule& schedule_;
  int next_whole_, end_whole_, first_step_, end_step_, position_, end_;
};

// How many of the workers after `worker` hand it partial sums for a piece that it finishes.
WW_SHARED int contributors(const Schedule& schedule, int worker, const Piece& piece) {
  const int patch_end = (piece.patch - schedule.whole_patches + 1) * schedule.steps;
  const u64 total = static_cast<u64>(schedule.shared_patches) * schedule.steps;
  return static_cast<int>(ceil_div(static_cast<u64>(patch_end) * schedule.workers, total)) - worker - 1;
}

}  // namespace warpwright::gemm
