// Where the parts of a packed 4-bit weight lie. Shared with the host. No file holds this order, so it may
// change.
//
// A matrix is a run of strips of 16 rows, one warp's share of a tile. A strip is a run of chunks along K. A
// chunk holds its codes, then their scales, then for int4 their zero points. All that is past the matrix's
// edge is 0.
//
// Codes are in the order of the tensor cores' fragments. Each 64 of K give each lane 16 bytes: a word for
// each 16 of K, with four pairs of neighbours.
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

  // e2m1's bits lie so that few instructions make them a pair of bf16 numbers: each is this many places to
  // the right of where that has it, round the word. The last pair takes the bits that the others leave.
  [[nodiscard]] WW_SHARED static int turn_of(int pair, int bit) {
    return pair == 3 ? 0xFAA5 >> 4 * bit & 15 : pair == 2 ? 29 : 3 * pair;
  }
  [[nodiscard]] WW_SHARED static int place_of(int row, int k, int bit) {
    return (k % 2 * 16 + (bit == 3 ? 15 : 6 + bit) - turn_of(pair_of(row, k), bit)) & 31;
  }

  // A code's bits in its word, and back.
  [[nodiscard]] WW_SHARED u32 placed(u32 code, int row, int k) const {
    if (has_zeros()) return code << (k % 2 * 16 + 4 * pair_of(row, k));
    u32 word = 0;
    for (int bit = 0; bit < 4; ++bit) word |= (code >> bit & 1) << place_of(row, k, bit);
    return word;
  }
  [[nodiscard]] WW_SHARED u32 code_in(u32 word, int row, int k) const {
    if (has_zeros()) return word >> (k % 2 * 16 + 4 * pair_of(row, k)) & 15;
    u32 code = 0;
    for (int bit = 0; bit < 4; ++bit) code |= (word >> place_of(row, k, bit) & 1) << bit;
    return code;
  }
};

}  // namespace warpwright
