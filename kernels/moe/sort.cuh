// Sorts the pairs by expert and gathers their tokens. No block waits for another: each counts all the choices
// for itself, and then places and copies a range of the pairs.
#pragma once

#include "kernels/moe/choose.cuh"
#include "kernels/ptx/global.cuh"
#include "kernels/ptx/sync.cuh"

namespace warpwright::moe {

// A warp copies a piece of a row at a time.
constexpr int kPieceLoads = 4;
constexpr int kPieceWidth = kPieceLoads * 32 * kVector;

// Experts that start within so many rows are prefetched: with few pairs, theirs are the first tiles.
constexpr int kLeadingRows = 16;

struct Piece {
  uint4 vectors[kPieceLoads];
};

class Sorter {
 public:
  struct Shared {
    int warp_totals[kMostSortThreads / 32];
    int leading[kLeadingRows];
    int leading_count;
    int chosen[kMostSelfRouted * kMostChosen];
  };

  WW_DEVICE Sorter(const SortParams& params, Shared& shared, int* dynamic)
      : params_(params),
        shared_(shared),
        chosen_(params.router.logits == nullptr ? params.chosen : shared.chosen),
        next_(dynamic),
        later_(next_ + params.experts + 1),
        slots_(later_ + params.experts + 1),
        pieces_(ceil_div(params.width, kPieceWidth)) {}

  template <Element kType>
  WW_DEVICE void run() {
    const int threads = blockDim.x;
    const int share = ceil_div<int>(params_.pairs, gridDim.x);
    const int first = lesser<int>(blockIdx.x * share, params_.pairs);
    const int end = lesser(first + share, params_.pairs);
    for (int i = threadIdx.x; i < 2 * (params_.experts + 1); i += threads) next_[i] = 0;
    if (threadIdx.x == 0) shared_.leading_count = 0;
    __syncthreads();
    ptx::wait_for_prior_grids();

    int count = lesser(threads, end - first);
    Piece piece = load(first, count, warp());
    if (params_.router.logits != nullptr) route<kType>();
    count_choices(first);
    fill_slots(first, count);
    __syncthreads();
    scan();
    __syncthreads();
    if (warp() == warps() - 1) prefetch();

    for (int base = first; base < end;) {
      if (warp() == 0) place(base, count);
      __syncthreads();
      for (int unit = warp(); unit < count * pieces_; unit += warps()) {
        const Piece ahead = load(base, count, unit + warps());
        store(unit, piece);
        piece = ahead;
      }
      base += count;
      if (base == end) break;
      count = lesser(threads, end - base);
      piece = load(base, count, warp());
      __syncthreads();
      fill_slots(base, count);
      __syncthreads();
    }
  }

 private:
  WW_DEVICE static int lane() { return threadIdx.x % 32; }
  WW_DEVICE static int warp() { return threadIdx.x / 32; }
  WW_DEVICE static int warps() { return blockDim.x / 32; }

  // The shares are left to the last block, which has the fewest pairs.
  template <Element kType>
  WW_DEVICE void route() {
    ChooseParams router = params_.router;
    router.chosen = shared_.chosen;
    if (blockIdx.x + 1 < gridDim.x) router.shares = nullptr;
    if (warp() < router.tokens) choose_for<kType, kFewExperts / 32>(router, warp());
    __syncthreads();
  }

  WW_DEVICE int expert_of(int pair) const {
    return params_.int64_choices ? clamped(static_cast<const u64*>(chosen_)[pair])
                                 : clamped(static_cast<const u32*>(chosen_)[pair]);
  }

  WW_DEVICE void fill_slots(int base, int count) {
    slots_[threadIdx.x] = threadIdx.x < count ? expert_of(base + threadIdx.x) : -1;
  }

  // A choice of no expert counts as one more, after the last.
  template <class Choice>
  WW_DEVICE int clamped(Choice choice) const {
    return static_cast<int>(lesser<Choice>(choice, params_.experts));
  }

  WW_DEVICE void count_choices(int first) {
    if (params_.int64_choices) return count_choices(static_cast<const u64*>(chosen_), first);
    count_choices(static_cast<const u32*>(chosen_), first);
  }

  // Counts the pairs before `first` in `next_`, and the others in `later_`.
  template <class Choice>
  WW_DEVICE void count_choices(const Choice* chosen, int first) {
    constexpr int kLoads = 8;
    const int threads = blockDim.x;
    for (int base = threadIdx.x; base < params_.pairs; base += kLoads * threads) {
      Choice choices[kLoads];
#pragma unroll
      for (int i = 0; i < kLoads; ++i) choices[i] = chosen[lesser(base + i * threads, params_.pairs - 1)];
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        const int pair = base + i * threads;
        if (pair < params_.pairs) atomicAdd((pair < first ? next_ : later_) + clamped(choices[i]), 1);
      }
    }
  }

  // Adds each expert's first row to `next_`. A thread takes a run of experts.
  WW_DEVICE void scan() {
    const int length = ceil_div<int>(params_.experts + 1, blockDim.x);
    const int first = threadIdx.x * length;
    const int end = lesser(first + length, params_.experts + 1);
    int total = 0;
#pragma unroll 1
    for (int expert = first; expert < end; ++expert) total += next_[expert] + later_[expert];
    int row = total;
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
      const int lower = __shfl_up_sync(~0U, row, distance);
      if (lane() >= distance) row += lower;
    }
    if (lane() == 31) shared_.warp_totals[warp()] = row;
    __syncthreads();
    row += __reduce_add_sync(~0U, lane() < warp() ? shared_.warp_totals[lane()] : 0) - total;
#pragma unroll 1
    for (int expert = first; expert < end; ++expert) {
      const int rows = next_[expert] + later_[expert];
      next_[expert] += row;
      if (expert == params_.experts) break;
      if (rows > 0 && row < kLeadingRows) shared_.leading[atomicAdd(&shared_.leading_count, 1)] = expert;
      row += rows;
      if (blockIdx.x == 0) params_.ends[expert] = row;
    }
  }

  // By one warp, with a lane for each half of a leading expert. Every block takes its own slice of each.
  WW_DEVICE void prefetch() const {
    constexpr int kLine = 128;
    const Prefetch& wanted = params_.prefetch;
    const int halves = 2 * shared_.leading_count;
    if (wanted.weights == nullptr || lane() >= halves) return;
    const int slice = wanted.for_each_block / halves / kLine * kLine;
    const i64 start = i64{blockIdx.x} * slice;
    const i64 bytes = lesser<i64>(slice, wanted.half - start);
    const i64 half = shared_.leading[lane() / 2] * wanted.expert_stride + lane() % 2 * wanted.half;
    if (bytes > 0) ptx::bulk_prefetch(static_cast<const u8*>(wanted.weights) + half + start, bytes);
  }

  // By one warp. Turns the slots from experts into rows, which are complemented where there is no expert.
  WW_DEVICE void place(int base, int count) {
    for (int slot = lane(); slot - lane() < count; slot += 32) {
      const int expert = slots_[slot];  // -1 past the count
      const u32 peers = __match_any_sync(~0U, expert);
      const int row = expert < 0 ? 0 : next_[expert] + __popc(peers & ((1U << lane()) - 1));
      __syncwarp();
      if (expert >= 0) {
        if (peers >> lane() == 1) next_[expert] = row + 1;
        slots_[slot] = expert < params_.experts ? row : ~row;
        params_.places[base + slot] = expert < params_.experts ? row : -1;
      }
      __syncwarp();
    }
  }

  // A unit is a piece of one of the `count` pairs from `base`.
  WW_DEVICE int column_of(int unit, int load) const {
    return static_cast<u32>(unit) % pieces_ * kPieceWidth + (load * 32 + lane()) * kVector;
  }

  WW_DEVICE Piece load(int base, int count, int unit) const {
    Piece piece{};
    if (unit >= count * pieces_) return piece;
    const i64 token = (base + static_cast<u32>(unit) / pieces_) / params_.top;
    const u16* from = static_cast<const u16*>(params_.x) + token * params_.width;
#pragma unroll
    for (int i = 0; i < kPieceLoads; ++i) {
      if (column_of(unit, i) < params_.width) piece.vectors[i] = ptx::load_vector(from + column_of(unit, i));
    }
    return piece;
  }

  WW_DEVICE void store(int unit, const Piece& piece) const {
    const int row = slots_[static_cast<u32>(unit) / pieces_];
    u16* to = static_cast<u16*>(params_.rows) + i64{row < 0 ? ~row : row} * params_.width;
#pragma unroll
    for (int i = 0; i < kPieceLoads; ++i) {
      if (column_of(unit, i) < params_.width)
        *reinterpret_cast<uint4*>(to + column_of(unit, i)) = row < 0 ? uint4{} : piece.vectors[i];
    }
  }

  const SortParams& params_;
  Shared& shared_;
  const void* chosen_;
  int* next_;  // once scanned: the row of each expert's next pair in this block's range
  int* later_;
  int* slots_;  // one for each of the pairs in hand
  int pieces_;  // of a row
};

template <Element kType>
WW_DEVICE void sort(const SortParams& params) {
  __shared__ Sorter::Shared shared;
  extern __shared__ int counts[];
  ptx::launch_dependents();
  Sorter(params, shared, counts).run<kType>();
}

}  // namespace warpwright::moe
