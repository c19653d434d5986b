// What one launch of a GEMM kernel is told. Shared with the host.
#pragma once

#include "kernels/gemm/schedule.hpp"
#include "kernels/norm/params.hpp"

namespace warpwright::gemm {

constexpr int kMaxParts = 3;
constexpr int kTpcs = 66;  // pairs of SMs, on the cards for which workers are placed

// An output or addend in global memory. Strides count elements.
struct Matrix {
  void* data;
  i64 row_stride, batch_stride;
};

// The scales of one operand. Strides count elements, and are 0 along an axis that shares its scale.
struct ScaleGrid {
  const float* data;
  i64 batch_stride, row_stride, k_stride;

  [[nodiscard]] WW_SHARED const float* at(i64 batch, i64 row, i64 k_block) const {
    return data + batch * batch_stride + row * row_stride + k_block * k_stride;
  }
};

// The same tensor with two boxes: the usual one, and a smaller one for what is left at the end.
struct BoxMaps {
  TensorMap whole, edge;
};

// The start of B's rows, which the whole grid asks the L2 for before any block has found its tile.
struct FirstRuns {
  static constexpr int kLineBytes = 128;
  static constexpr int kLines = 4;
  static constexpr int kRunBytes = kLines * kLineBytes;

  const u8* b;
  i64 row_bytes, share_bytes;  // from a row to the next, and from a share of a divided K to the next
  Divisor rows, shares;
  u32 count;

  // Rows change fastest, so that every tile's first step comes first.
  [[nodiscard]] WW_SHARED i64 offset(int run) const {
    const int across = rows.quotient(run);
    const int along = shares.quotient(across);
    return (run - across * rows.value) * row_bytes + (across - along * shares.value) * share_bytes +
           i64{along} * kRunBytes;
  }
};

struct GemmParams {
  FirstRuns first_runs;  // in one line, since each line of these is a miss when a kernel starts

  BoxMaps a;
  BoxMaps b[kMaxParts];  // B's parts; under swiglu, the gate and the up weights
  BoxMaps d;             // by chunk of a tile

  Schedule schedule;
  bool placed;  // see `worker_of`
  int m;
  int part_first_tile[kMaxParts];  // along N; no tile straddles two parts
  int part_first_column[kMaxParts + 1];
  int a_batch_step, b_batch_step;  // 0 repeats one matrix. For a packed B, the strips of one

  u64 b_policy;
  int prefetch_steps;  // of B, into the L2, while the previous kernel is still running
  bool constant_b;
  Divisor wave;  // patches of every other run of so many take their steps backwards

  Matrix out, addend;  // no addend: null
  const void* bias;
  float alpha, beta;

  ScaleGrid a_scales;
  ScaleGrid b_scales[kMaxParts];  // as `b`
  int first_up_row;               // among the rows that the up weights' scales cover
  int b_scale_shift;              // of a widened B: from a row to its scale's
  int k_blocks;                   // of block scales

  const int* ends;  // of each expert's rows, or of its run of K
  int experts;
  Divisor group_m, patches_n;
  u32 idle_step_clocks;  // the least for which a consumer without rows holds each stage

  // Stream-K. A flag is raised by writing the ticket, which is new for each launch and never 0, and is
  // cleared by its reader. So the workspace need not be zeroed, and a graph can replay the launch.
  u64* flags;
  void* partials;
  u64 ticket;

  // Where RMSNorm is folded in, A is read through these, and not by TMA.
  Matrix rows;
  norm::Weights norm;
  void* normed;  // or null
  int k;

  u8 worker_of[kTpcs];  // each cluster, if they are placed
};

}  // namespace warpwright::gemm
