// RMSNorm and its gradient, with a block for each row, which it holds in registers.
//
// With r = 1 / sqrt(mean(x^2) + eps) and t = dy (offset + weight):
//   dx = r t - x r^3 mean(t x),  and the weight's gradient sums dy x r over the rows.
// The gradient reads all of x anyway, so it finds r again.
#pragma once

#include "kernels/training/vectors.cuh"

namespace warpwright::training {

WW_DEVICE Floats gains_of(const Norm& norm, int column, bool inside = true) {
  const Floats weight = widen(norm.weight, load(norm.weight, column, inside));
  return each([&](int i) { return norm.offset + weight.at[i]; });
}

WW_DEVICE float inverse_rms(const Norm& norm, float squares, int width) {
  return rsqrtf(squares / static_cast<float>(width) + norm.eps);
}

// What multiplies x in dx, from the sum of t x.
WW_DEVICE float pull_of(float inverse, float overlap, int width) {
  return overlap * inverse / static_cast<float>(width) * inverse * inverse;
}

WW_DEVICE void normalize(const NormParams& params) {
  __shared__ WarpSums sums;
  const i64 first = i64{blockIdx.x} * params.width;
  const auto column_of = [](int vector) -> int { return (vector * blockDim.x + threadIdx.x) * kVector; };
  Stored stored[kNormVectors];
#pragma unroll
  for (int j = 0; j < kNormVectors; ++j)
    stored[j] = load(params.x, first + column_of(j), column_of(j) < params.width);
  Floats x[kNormVectors];
  float squares = 0;
#pragma unroll
  for (int j = 0; j < kNormVectors; ++j) {
    x[j] = widen(params.x, stored[j]);
    squares += dot(x[j], x[j]);
  }
  const float inverse = inverse_rms(params.norm, block_sum(sums, squares), params.width);
#pragma unroll
  for (int j = 0; j < kNormVectors; ++j) {
    if (column_of(j) >= params.width) break;
    if (params.copy != nullptr) store({params.copy, params.x.type}, first + column_of(j), x[j]);
    const Floats gains = gains_of(params.norm, column_of(j));
    store(params.y, first + column_of(j), each([&](int i) { return x[j].at[i] * inverse * gains.at[i]; }));
  }
}

// A block takes the rows of one part.
WW_DEVICE void norm_gradient(const NormParams& params) {
  __shared__ WarpSums sums[2][2];  // rows use these in turn, so that one barrier a row is enough
  const int column = threadIdx.x * kVector;
  const bool inside = column < params.width;
  const Floats gains = gains_of(params.norm, column, inside);
  Floats partial{};
  int turn = 0;
  for (i64 row = blockIdx.x; row < params.rows; row += gridDim.x, turn ^= 1) {
    const i64 index = row * params.width + column;
    const Stored stored[] = {load(params.x, index, inside), load(params.y, index, inside),
                             load(params.addend, index, inside)};
    if (threadIdx.x == 0 &&
        row + gridDim.x < params.rows) {  // or nothing would be on its way during the sums
      const i64 next = (row + gridDim.x) * params.width;
      prefetch(params.x, next, params.width);
      prefetch(params.y, next, params.width);
      prefetch(params.addend, next, params.width);
    }
    const Floats x = widen(params.x, stored[0]);
    const Floats dy = widen(params.y, stored[1]);
    post_sum(sums[turn][0], dot(x, x));
    post_sum(sums[turn][1], dot(x, each([&](int i) { return dy.at[i] * gains.at[i]; })));
    __syncthreads();
    const float inverse = inverse_rms(params.norm, posted_sum(sums[turn][0]), params.width);
    const float pull = pull_of(inverse, posted_sum(sums[turn][1]), params.width);
    if (!inside) continue;
    const Floats addend = widen(params.addend, stored[2]);
    partial = each([&](int i) { return partial.at[i] + dy.at[i] * inverse * x.at[i]; });
    store(params.dx, index,
          each([&](int i) { return dy.at[i] * inverse * gains.at[i] - pull * x.at[i] + addend.at[i]; }));
  }
  if (inside && params.norm.partials != nullptr)
    store({params.norm.partials, Element::fp32}, i64{blockIdx.x} * params.width + column, partial);
}

}  // namespace warpwright::training
