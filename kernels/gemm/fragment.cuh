// One thread's values of a tile, and where they lie in a matrix.
#pragma once

#include "kernels/gemm/reduce.cuh"
#include "kernels/ptx/convert.cuh"

namespace warpwright::gemm {

// A thread has two lines in each block of 64 rows, 8 rows apart, and on each line a pair of neighbours in
// each group of 8 columns. A line runs along N, or along M when swapped.
template <class B>
class Fragment {
  static constexpr Tiling kT = B::kT;
  static constexpr Operands kO = B::kO;
  static constexpr Geometry kG = B::kG;
  static constexpr int kElementBytes = bits(kO.output) / 8;
  static constexpr bool kPaired = kO.even && !kT.swapped;  // a pair is contiguous and aligned in memory

 public:
  static constexpr int kLines = 2 * kG.out_blocks;
  static constexpr int kResults = kLines * kG.out_groups * 2;

  WW_DEVICE Fragment(const GemmParams& params, const Tile& tile, ConsumerThread me,
                     typename B::Accumulators& acc)
      : params_(params), acc_(acc), batch_(tile.batch), expert_(B::kGrouped ? tile.b_batch : 0) {
    const int row = first_row<B>(me.consumer, 0) + 16 * me.warp + me.lane() / 4;
    const int col = 2 * (me.lane() % 4);
    m_ = tile.m + (kT.swapped ? col : row);
    n_ = tile.n + (kT.swapped ? row : col);
    rows_left_ = kT.swapped ? tile.n_end - n_ : tile.m_end - m_;
    cols_left_ = kT.swapped ? tile.m_end - m_ : tile.n_end - n_;
  }

  WW_DEVICE u32 packed(int line, int group) const {
    return ptx::pack<kO.output>(pair(line, group)[0], pair(line, group)[1]);
  }

  // Stores the groups for which wanted(block, group) holds.
  template <class Wanted>
  WW_DEVICE void store(Wanted wanted) const {
#pragma unroll
    for (int line = 0; line < kLines; ++line) {
      const Line out = line_of(params_.out, line);
#pragma unroll
      for (int group = 0; group < kG.out_groups; ++group) {
        if (!wanted(line / 2, group) || 8 * group >= out.length) continue;
        const float* values = pair(line, group);
        if constexpr (kPaired && kO.output == Element::fp32) {
          *static_cast<float2*>(out.at(8 * group)) = {values[0], values[1]};
        } else if constexpr (kPaired) {
          *static_cast<u32*>(out.at(8 * group)) = packed(line, group);
        } else {
          ptx::store_element<kO.output>(out.at(8 * group), 0, values[0]);
          if (8 * group + 1 < out.length) ptx::store_element<kO.output>(out.at(8 * group + 1), 0, values[1]);
        }
      }
    }
  }

  struct Line {
    u8* start;
    i64 pitch_bytes;
    int length;  // inside the tile and the matrix

    WW_DEVICE void* at(int col) const { return start + col * pitch_bytes; }

    // Zeros past the end.
    WW_DEVICE float2 load(int col) const {
      if constexpr (kPaired && kO.output != Element::fp32) {
        return ptx::unpack<kO.output>(col < length ? *static_cast<const u32*>(at(col)) : 0);
      } else {
        return {col < length ? ptx::load_element<kO.output>(at(col), 0) : 0.0F,
                col + 1 < length ? ptx::load_element<kO.output>(at(col + 1), 0) : 0.0F};
      }
    }
  };

  WW_DEVICE bool has_group(int group) const { return 8 * group < cols_left_; }

  WW_DEVICE static int row_of(int line) { return first_row<B>(0, line / 2) + 8 * (line % 2); }

  WW_DEVICE float* pair(int line, int group, int half = 0) const {
    return group_of<B>(acc_, line / 2, group, half) + 2 * (line % 2);
  }

  WW_DEVICE float& accumulator(int i) const { return acc_[i / (kT.cols / 2)][i % (kT.cols / 2)]; }

  WW_DEVICE float& result(int i, int half = 0) const {
    return pair(i / 2 / kG.out_groups, i / 2 % kG.out_groups, half)[i % 2];
  }

  WW_DEVICE Line line_of(const Matrix& matrix, int line) const {
    const int row = row_of(line);
    const i64 first = batch_ * matrix.batch_stride + (m_ + (kT.swapped ? 0 : row)) * matrix.row_stride + n_ +
                      (kT.swapped ? row : 0);
    return {static_cast<u8*>(matrix.data) + first * kElementBytes,
            (kT.swapped ? matrix.row_stride : 1) * kElementBytes, row < rows_left_ ? cols_left_ : 0};
  }

  // A vector with a value for each column of the product, from column `offset` on. Each expert has its own.
  WW_DEVICE Line along_n(const void* vector, int offset) const {
    const i64 first = i64{expert_} * kG.halves * params_.part_first_column[1] + n_ + offset;
    return {static_cast<u8*>(const_cast<void*>(vector)) + first * kElementBytes, kElementBytes,
            kT.swapped ? rows_left_ : cols_left_};
  }

 private:
  const GemmParams& params_;
  typename B::Accumulators& acc_;
  int batch_, expert_, m_, n_, rows_left_, cols_left_;
};

}  // namespace warpwright::gemm
