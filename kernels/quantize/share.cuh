// The vectors of x that one thread holds in registers, from their load until they leave as bytes.
#pragma once

#include "kernels/ptx/convert.cuh"
#include "kernels/ptx/global.cuh"
#include "kernels/quantize/params.hpp"

namespace warpwright::quantize {

struct Place {
  i64 batch, row, column;
};

// The vectors lie on kRows rows spread over a tile, and along a row kLanes threads take turns. kBytes is the
// size of an element: bf16 and fp16 share their kernels, as the output types do, and part ways only in
// `cast`.
template <int kBytes, int kRows, int kLanes>
class Share {
 public:
  static constexpr int kWidth = kVectorBytes / kBytes;  // elements in a vector
  static constexpr int kAcross = kVectors / kRows;

  WW_DEVICE explicit Share(const Params& params) : params_(params) {}

  // What lies outside the matrix reads as zero.
  WW_DEVICE void load(Place first, u64 policy) {
    const u8* const start =
        static_cast<const u8*>(params_.x) +
        kBytes * (first.batch * params_.x_batch_stride + first.row * params_.x_row_stride + first.column);
    const auto address = [&](int row, int column) {
      return start + kBytes * (row * params_.x_row_stride + column);
    };
#pragma unroll
    for (auto& words : words_) words[0] = words[1] = words[2] = words[3] = 0;
    for_each_vector(first, 0, params_.x_vector_columns, [&](u32* words, int row, int column, int) {
      const uint4 vector = ptx::load_streaming(address(row, column), policy);
      words[0] = vector.x, words[1] = vector.y, words[2] = vector.z, words[3] = vector.w;
    });
    if (params_.x_vector_columns == params_.columns) return;
    for_each_vector(
        first, params_.x_vector_columns, params_.columns, [&](u32* words, int row, int column, int count) {
          const u8* const from = address(row, column);
#pragma unroll
          for (int i = 0; i < kWidth; ++i) {
            if constexpr (kBytes == 4) {
              words[i] = i < count ? reinterpret_cast<const u32*>(from)[i] : 0;
            } else {
              words[i / 2] |= (i < count ? reinterpret_cast<const u16*>(from)[i] : 0U) << i % 2 * 16;
            }
          }
        });
  }

  // The bits of the largest magnitude on one of the rows. As integers they order as the magnitudes do, with
  // NaN above infinity, so that neither can be lost.
  WW_DEVICE u32 largest(int row) const {
    u32 found = 0;
#pragma unroll
    for (int i = 0; i < kAcross * 4; ++i) {
      const u32 word = words_[row * kAcross + i / 4][i % 4];
      if constexpr (kBytes == 4) {
        found = greater(found, word & 0x7FFFFFFF);
      } else {
        asm("max.u16x2 %0, %0, %1;" : "+r"(found) : "r"(word & 0x7FFF7FFF));
      }
    }
    return kBytes == 4 ? found : greater(found >> 16, found & 0xFFFF);
  }

  // Multiplies each row by its factor. The vectors are used up.
  WW_DEVICE void store(Place first, const float (&factors)[kRows]) {
    if constexpr (kBytes == 4) {
      cast_from<Element::fp32>(factors);
    } else if (params_.type == Element::bf16) {
      cast_from<Element::bf16>(factors);
    } else {
      cast_from<Element::fp16>(factors);
    }
    u8* const start = params_.values + first.batch * params_.values_batch_stride +
                      first.row * params_.values_row_stride + first.column;
    const auto address = [&](int row, int column) {
      return start + row * params_.values_row_stride + column;
    };
    for_each_vector(first, 0, params_.values_vector_columns, [&](u32* words, int row, int column, int) {
      if constexpr (kBytes == 4) {
        *reinterpret_cast<u32*>(address(row, column)) = words[0];
      } else {
        *reinterpret_cast<uint2*>(address(row, column)) = {words[0], words[1]};
      }
    });
    if (params_.values_vector_columns == params_.columns) return;
    for_each_vector(first, params_.values_vector_columns, params_.columns,
                    [&](u32* words, int row, int column, int count) {
#pragma unroll
                      for (int i = 0; i < kWidth; ++i) {
                        if (i < count) address(row, column)[i] = static_cast<u8>(words[i / 4] >> i % 4 * 8);
                      }
                    });
  }

 private:
  // Calls visit(words, row, column, columns before `end`) for the vectors that start in a range of the
  // matrix's columns. The row and column count from `first`.
  template <class Visit>
  WW_DEVICE void for_each_vector(Place first, i64 begin, i64 end, Visit visit) {
    const auto near = [](i64 distance) { return static_cast<int>(greater(0L, lesser(distance, 1L << 30))); };
    const int rows = near(params_.rows - first.row);
    const int from = begin == 0 ? 0 : near(begin - first.column);
    const int to = near(end - first.column);
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      const int row = i / kAcross * (kTile / kRows);
      const int column = i % kAcross * kLanes * kWidth;
      if (row < rows && column >= from && column < to) visit(words_[i], row, column, to - column);
    }
  }

  template <Element kType>
  WW_DEVICE void cast_from(const float (&factors)[kRows]) {
    if (params_.out_type == Element::e4m3) return cast<kType, Element::e4m3>(factors);
    if (params_.out_type == Element::e5m2) return cast<kType, Element::e5m2>(factors);
    cast<kType, Element::int8>(factors);
  }

  // Leaves each vector's bytes in its first words.
  template <Element kType, Element kOut>
  WW_DEVICE void cast(const float (&factors)[kRows]) {
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      u32* const words = words_[i];
      const auto two_bytes = [&](int pair) -> u32 {
        float2 two;
        if constexpr (kBytes == 4) {
          two = {__uint_as_float(words[2 * pair]), __uint_as_float(words[2 * pair + 1])};
        } else {
          two = ptx::unpack<kType>(words[pair]);
        }
        return ptx::pack_bytes<kOut>(two.x * factors[i / kAcross], two.y * factors[i / kAcross]);
      };
#pragma unroll
      for (int word = 0; word < kWidth / 4; ++word) {
        words[word] = two_bytes(2 * word) | two_bytes(2 * word + 1) << 16;
      }
    }
  }

  const Params& params_;
  u32 words_[kVectors][4];
};

}  // namespace warpwright::quantize
