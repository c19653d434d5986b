// What the passes between a training step's products are told. Shared with the host.
//
// Each struct serves a pass, and its gradient if it has a place for that. Arrays start on 16 bytes, and
// strides count elements.
#pragma once

#include "kernels/format.hpp"
#include "kernels/gemm/steps.hpp"

namespace warpwright::training {

constexpr int kVector = 8;  // the elements that a thread moves at once
constexpr int kMostThreads = 1024;
constexpr int kThreads = 256;  // of the kernels that need not hold a whole row

// Of bf16, fp16 or fp32. One that may be absent has no data then.
struct Array {
  void* data;
  Element type;
};

// x / sqrt(mean(x^2) + eps) * (offset + weight).
struct Norm {
  Array weight;
  float eps, offset;
  // The weight's gradient in parts, of which row r adds to number r % parts. Null if it is not wanted.
  float* partials;
};

constexpr int kNormVectors = 2;  // for each thread of the forward pass
constexpr int kMostNormWidth = kVector * kMostThreads;

// y = norm(x), for packed rows. The gradient reads dy from `y`, and writes dx + addend.
struct NormParams {
  Array x, y;
  Norm norm;
  int rows, width;
  Array addend, dx;
  int parts;   // of the gradient: from 1 to rows
  void* copy;  // of x, or null
};

// (sequences, tokens, heads, head size), with each head contiguous.
struct Heads {
  void* data;
  i64 sequence_stride, token_stride, head_stride;
  int count;
};

constexpr int kLeastHeadSize = 2 * kVector;
constexpr int kMostHeadSize = 32 * kLeastHeadSize;

// Parts a packed `joined` into q, k and v. Each head of q and k goes through its norm, if that has a weight,
// and then becomes x cos + [-second half, first half] sin. The gradient reads dq, dk and dv from `heads`.
struct RopeParams {
  Array joined;  // 16 bits, like `heads`. The gradient reads it only for norms
  Heads heads[3];
  Norm norms[2];
  Array cos, sin;     // packed: (sequences or 1, length, angles)
  i64 angles_stride;  // between sequences
  int angles;         // the head size, or half of it if both halves have the same
  int sequences, length;
  int head_size;  // a power of two
  int parts;      // at least 1. So many heads are in work at once, for each of q, k and v
  void* joined_gradient;
};

// y = activation(gate) * up * factor, for a packed 16-bit product of (rows, 2 width). The gradient reads dy
// from `y`.
struct GateParams {
  Array product;
  void* y;
  Array factors;  // one for each row, or absent
  int rows, width;
  gemm::Nonlinearity nonlinearity;  // silu, gelu_tanh or clamped_silu
  bool interleaved;                 // gates and ups take turns, and do not each fill a half
  void* product_gradient;
  float* factors_gradient;  // or null
};

constexpr int kLossVectors = 4;  // that a thread loads at once

// Of one row's softmax: its greatest logit, and the sum of exp(logit - greatest).
struct Softmax {
  float greatest, sum;
};

// The cross-entropy of rows of 16-bit logits, which may have any width. One launch gives the losses,
// the gradient, or both. A row with an ignored label gets zeros, and one with a label out of range NaNs.
struct LossParams {
  Array logits;
  const i64* labels;
  i64 ignored;
  int rows, width;
  i64 stride;          // of the logits and their gradient
  float cap;           // logits become cap tanh(logit / cap) first, unless it is 0
  float* losses;       // or null
  Softmax* softmaxes;  // written with the losses, and read without them
  void* gradient;      // null, the logits themselves, or apart from them
  const float* upstream;
  i64 upstream_stride;
  void* copy;  // null, or written with the losses and no cap: the logits, with zeros for an ignored row
};

// A matrix of e4m3 with a scale for each 128 of a row, or for each 128 x 128. It is absent without values.
struct Cast {
  u8* values;
  i64 stride;  // a multiple of 8. Rows are written up to the next such multiple
  float* scales;
  i64 scale_row_stride, scale_k_stride;
  bool by_tile;
};

// Casts packed matrices of one width that act as one, each below the last. fp32 is rounded to bf16 first.
//
// With a nonlinearity, the one part is a 16-bit product of gates and then ups. What is cast is their gated
// activation, or with the gradient of that the product's own, whose halves are then whole blocks wide.
struct CastParams {
  void* parts[3];
  int ends[3];  // each one's last row, plus 1: a multiple of 8 if more rows follow
  int width;    // of what is cast
  Element type;
  Cast plain, transposed;
  gemm::Nonlinearity nonlinearity;  // none, silu or gelu_tanh
  const void* gate_gradient;
};

constexpr int kScaleVectors = 4;  // for each thread

// to = from * factor, in 16 bits and rounded once.
struct ScaleParams {
  Array from;
  void* to;
  const float* factor;
  i64 count;  // a multiple of 8
};

// Row r of the gradient is the sum, in order, of the packed rows order[starts[r]] to order[starts[r + 1] - 1]
// of dy.
struct EmbeddingParams {
  Array dy, gradient;
  const i64* order;
  const i64* starts;
  int rows, width;
  i64 padding;  // the row that gets zeros, or -1
};

}  // namespace warpwright::training
