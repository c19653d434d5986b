// Where the parts of a packed 4-bit weight lie. Shared with the host. No file holds this order, so it may
// change.
//
// A matrix is a run of strips of 16 rows, one warp's share of a tile. A strip is a run of chunks along K. A
// chunk holds its codes, then their scales, then for int4 their zero points. All that is past the matrix's
// edge is 0.
//
// Codes are in the order of the tensor cores' fragments. Each 64 of K give each lane 16 bytes: a word for
// each 16 of K, with four pairs of neighbours. A pair has one code in each half of the word.
#pragma once

#include "kernels/format.hpp"

namespace warpwright {

constexpr int kStripRows = 16;

struct PackedLayout {
  OperandFormat format;

  [[nodiscard]] WW_SHARED bool has_zeros() const { return format.element == Element::int4; }
  [[nodiscard]] WW_SHARED int chunk_depth() const { return lesser(128, 2 * format.scale.depth); }
  [[nodiscard]] WW_SHARED int groups() const { return chunk_depth() / format.scale.depth; }
  [[nodiscard]] WW_SHARED int scale_bytes() const { return bits(format.scale.element) / 8; }
  [[nodiscard]] WW_SHARED int scales_start() const { return kStripRows * chunk_depth() / 2; }
  [[nodiscard]] WW_SHARED int zeros_start() const {
    return scales_start() + kStripRows * groups() * scale_bytes();
  }
  [[nodiscard]] WW_SHARED int chunk_bytes() const { return zeros_start() + (has_zeros() ? kStripRows : 0); }

  [[nodiscard]] WW_SHARED i64 strip_bytes(i64 k) const {
    return ceil_div<i64>(k, chunk_depth()) * chunk_bytes();
  }
  [[nodiscard]] WW_SHARED i64 matrix_bytes(i64 n, i64 k) const {
    return ceil_div<i64>(n, kStripRows) * strip_bytes(k);
  }

  // Where the chunk that holds an element starts, in a matrix that is `depth` deep.
  [[nodiscard]] WW_SHARED i64 chunk_at(i64 row, i64 k, i64 depth) const {
    return row / kStripRows * strip_bytes(depth) + k / chunk_depth() * chunk_bytes();
  }

  // These give bytes into a chunk, for a row of its strip and a k within it.
  [[nodiscard]] WW_SHARED static int word_at(int row, int k) {
    return k / 64 * 512 + (row % 8 * 4 + k % 8 / 2) * 16 + k % 64 / 16 * 4;
  }
  [[nodiscard]] WW_SHARED int scale_at(int row, int k) const {
    return scales_start() + ((row % 8 * groups() + k / format.scale.depth) * 2 + row / 8) * scale_bytes();
  }
  // The byte has a nibble for each group of the chunk, the first in its low bits.
  [[nodiscard]] WW_SHARED int zeros_at(int row) const { return zeros_start() + row % 8 * 2 + row / 8; }

  [[nodiscard]] WW_SHARED static int pair_of(int row, int k) { return k % 16 / 8 * 2 + row / 8; }

  // The lowest of the three low bits of a pair's code, and its high bit, in half a word. e2m1's are placed so
  // that few shifts make them a 16-bit number's.
  [[nodiscard]] WW_SHARED int low_bits_at(int pair) const {
    return has_zeros() ? 4 * pair : 0x9036 >> 4 * pair & 15;
  }
  [[nodiscard]] WW_SHARED int high_bit_at(int pair) const {
    return has_zeros() ? 4 * pair + 3 : 0xDECF >> 4 * pair & 15;
  }

  // A code's bits in its word, and back.
  [[nodiscard]] WW_SHARED u32 placed(u32 code, int row, int k) const {
    const int pair = pair_of(row, k);
    return ((code & 7) << low_bits_at(pair) | code >> 3 << high_bit_at(pair)) << k % 2 * 16;
  }
  [[nodiscard]] WW_SHARED u32 code_in(u32 word, int row, int k) const {
    const int pair = pair_of(row, k);
    const u32 half = word >> k % 2 * 16;
    return (half >> low_bits_at(pair) & 7) | (half >> high_bit_at(pair) & 1) << 3;
  }
};

}  // namespace warpwright
