// The passes that only move rows: a scaled copy, and an embedding's gradient.
#pragma once

#include "kernels/training/vectors.cuh"

namespace warpwright::training {

template <Element kType>
WW_DEVICE void scale(const ScaleParams& params) {
  const Array from{params.from.data, kType};
  const i64 first = (i64{blockIdx.x} * kScaleVectors * kThreads + threadIdx.x) * kVector;
  const auto index_of = [&](int j) { return first + j * kThreads * kVector; };
  Stored stored[kScaleVectors];
#pragma unroll
  for (int j = 0; j < kScaleVectors; ++j) stored[j] = load(from, index_of(j), index_of(j) < params.count);
  const float factor = *params.factor;
#pragma unroll
  for (int j = 0; j < kScaleVectors; ++j) {
    const Floats values = widen(from, stored[j]);
    if (index_of(j) < params.count)
      store({params.to, kType}, index_of(j), each([&](int i) { return values.at[i] * factor; }));
  }
}

WW_DEVICE Floats sum_of_tokens(const EmbeddingParams& params, i64 first, i64 end, int column) {
  constexpr int kAtOnce = 4;
  Floats sums{};
  for (; first < end; first += kAtOnce) {
    i64 tokens[kAtOnce];
#pragma unroll
    for (int j = 0; j < kAtOnce; ++j) tokens[j] = params.order[lesser(first + j, end - 1)];
    Stored stored[kAtOnce];
#pragma unroll
    for (int j = 0; j < kAtOnce; ++j)
      stored[j] = load(params.dy, tokens[j] * params.width + column, first + j < end);
#pragma unroll
    for (const Stored& row : stored) {
      const Floats terms = widen(params.dy, row);
      sums = each([&](int i) { return sums.at[i] + terms.at[i]; });
    }
  }
  return sums;
}

// A block takes a row of the table. Most have no token, or one.
WW_DEVICE void embedding_gradient(const EmbeddingParams& params) {
  const i64 first = params.starts[blockIdx.x];
  const i64 end = blockIdx.x == params.padding ? first : params.starts[blockIdx.x + 1];
  for (int column = threadIdx.x * kVector; column < params.width; column += blockDim.x * kVector)
    store(params.gradient, i64{blockIdx.x} * params.width + column,
          sum_of_tokens(params, first, end, column));
}

}  // namespace warpwright::training
