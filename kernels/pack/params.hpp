// What the packing kernels are told. Shared with the host.
#pragma once

#include "kernels/packing.hpp"

namespace warpwright::pack {

constexpr int kThreads = 128;
constexpr int kVector = 8;  // widened values in one store
// How much of K a block widens: each thread takes a vector in two rows.
constexpr int kWidenedDepth = 2 * kThreads * kVector / kStripRows;

// The grid runs along K, then down the strips, then through the matrices.
struct Params {
  u8* packed;
  u8 *codes, *scales, *zeros;  // in the published order. There may be no zeros
  u16* wide;
  i64 matrix_bytes, strip_bytes;
  int n, k;
  int group;            // as published
  int first_row, rows;  // that are widened
  OperandFormat format;
  Element wide_type;
};

}  // namespace warpwright::pack
