// What the utility kernels are told. Shared with the host.
#pragma once

#include "kernels/format.hpp"
#include "kernels/gemm/params.hpp"
#include "kernels/gemm/steps.hpp"
#include "kernels/packing.hpp"

namespace warpwright::util {

constexpr int kThreads = 256;
constexpr int kReferenceTile = 64;

// A batch of matrices with any strides, in elements.
struct View {
  void* data;
  Element type;
  i64 batch_stride, row_stride, column_stride;

  [[nodiscard]] WW_SHARED i64 index(i64 batch, i64 row, i64 column) const {
    return batch * batch_stride + row * row_stride + column * column_stride;
  }
};

struct Extents {
  i64 batch, rows, columns;

  [[nodiscard]] WW_SHARED i64 count() const { return batch * rows * columns; }
};

struct FillParams {
  void* data;
  Element type;
  i64 count;
  float scale;
  u64 seed;
};

struct FillPackedParams {
  void* data;
  PackedLayout layout;
  i64 bytes;
  float scale;
  u64 seed;
};

// out = activation(alpha a_scale b_scale product + bias) + beta addend. A null product, bias or addend counts
// as zero. Where the scales are null, they and alpha count as one.
struct FinishParams {
  View product, addend, out;
  const void* bias;  // of the output's type
  Extents extents;   // of the output
  gemm::EpilogueSpec epilogue;
  float beta;
  gemm::ScaleGrid a_scales, b_scales;  // by row and by column of the product
  float alpha;
};

// Copies runs of scales, from any strides, to `pitch` apart. The gaps become zeros.
struct Gathering {
  const float* from;
  float* to;
  i64 runs, length, pitch;
  i64 run_stride, value_stride;  // of `from`
};

struct GatherParams {
  Gathering a, b;
};

// The whole operation, in double precision, into a packed fp32 array.
struct ReferenceParams {
  View a, b, addend;
  const void* bias;  // of the addend's type
  float* out;
  Extents extents;  // of the output
  i64 k;
  gemm::EpilogueSpec epilogue;
  float alpha, beta;
  gemm::ScaleGrid a_scales, b_scales;  // or null
  int b_scale_rows = 1;                // that share one scale
  OperandFormat b_format;
  // The columns at which B's later parts start. A part's packed rows, or scales, begin with the whole strip
  // or block in which its start falls.
  i64 part_starts[2] = {};
};

struct Discrepancy {
  u64 wrong;       // values out of tolerance, or not numbers
  u64 last_wrong;  // the place of one, in the packed order
  u64 written;     // elements of the whole buffer that no longer hold the poison
};

// A value is right within relative * |wanted| + absolute.
struct CompareParams {
  View got;
  const float* wanted;
  Extents extents;
  i64 buffer_elements;  // with the gaps and what follows the last row
  float relative, absolute;
  Discrepancy* result;
};

// Test data that repeats every `period` words (periodic.cuh).
struct PeriodicParams {
  u32* words;
  i64 count;
  i64 period;
  u32* mismatches;  // null: fill from the first period instead of comparing with it
};

}  // namespace warpwright::util
