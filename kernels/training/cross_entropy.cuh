// Cross-entropy and its gradient, with a block for each row of logits.
//
// The sum of exponentials is taken from the same rounded logits as the probabilities, so that they add up
// to 1.
#pragma once

#include "kernels/training/vectors.cuh"

namespace warpwright::training {

constexpr float kLowest = -3.402823466e38F;  // finite, so that a logit of minus infinity counts as 0

// Of e, with 0 for what would be subnormal, which spares three instructions.
WW_DEVICE float power_of(float exponent) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(1.4426950409F * exponent));
  return power;
}

// A row is whole vectors, and up to seven logits at either end, of which the first threads take one each.
template <Element kType>
struct LogitRow {
  const LossParams& params;
  Array logits{params.logits.data, kType};
  i64 first = blockIdx.x * params.stride;
  int head = lesser(static_cast<int>(-first & (kVector - 1)), params.width);
  int vectors = (params.width - head) / kVector;
  int edge = static_cast<int>(threadIdx.x) < head ? threadIdx.x : threadIdx.x + vectors * kVector;
  bool has_edge = edge < params.width;

  WW_DEVICE float capped(float logit) const {
    return params.cap == 0 ? logit : params.cap * tanhf(logit / params.cap);
  }

  WW_DEVICE float at(int column) const {
    return capped(ptx::load_element<kType>(logits.data, first + column));
  }

  WW_DEVICE void keep_edge(float logit) const {
    if (params.copy != nullptr) ptx::store_element<kType>(params.copy, first + edge, logit);
  }

  WW_DEVICE void keep(int column, const Floats& values) const {
    if (params.copy != nullptr) store({params.copy, kType}, first + column, values);
  }

  // Calls `work(column, values)` for this thread's vectors, which are zeros unless it `reads`.
  template <class Work>
  WW_DEVICE void for_each_vector(bool reads, Work work) const {
    const int threads = blockDim.x;
    for (int vector = threadIdx.x; vector < vectors; vector += kLossVectors * threads) {
      const auto is_inside = [&](int j) { return vector + j * threads < vectors; };
      const auto column_of = [&](int j) { return head + (vector + j * threads) * kVector; };
      Stored stored[kLossVectors];
#pragma unroll
      for (int j = 0; j < kLossVectors; ++j)
        stored[j] = load(logits, first + column_of(j), reads && is_inside(j));
#pragma unroll
      for (int j = 0; j < kLossVectors; ++j) {
        if (!is_inside(j)) break;
        Floats values = widen(logits, stored[j]);
        if (params.cap != 0) values = each([&](int i) { return capped(values.at[i]); });
        work(column_of(j), values);
      }
    }
  }
};

WW_DEVICE float warp_greatest(float value) {
#pragma unroll
  for (int lanes = 16; lanes > 0; lanes /= 2) value = fmaxf(value, __shfl_xor_sync(~0U, value, lanes));
  return value;
}

// Every thread gets the whole row's.
template <Element kType>
WW_DEVICE Softmax softmax_of(const LogitRow<kType>& row) {
  __shared__ WarpSums greatests, sums;
  Softmax own{kLowest, 0};
  if (row.has_edge) {
    const float logit = row.at(row.edge);
    row.keep_edge(logit);
    own.greatest = fmaxf(logit, kLowest);
    own.sum = power_of(logit - own.greatest);
  }
  row.for_each_vector(true, [&](int column, const Floats& values) {
    row.keep(column, values);
    float greatest = own.greatest;
#pragma unroll
    for (const float value : values.at) greatest = fmaxf(greatest, value);
    own = {greatest, own.sum * power_of(own.greatest - greatest)};
#pragma unroll
    for (const float value : values.at) own.sum += power_of(value - greatest);
  });
  const u32 lane = threadIdx.x % 32;
  const float of_warp = warp_greatest(own.greatest);
  if (lane == 0) greatests[threadIdx.x / 32] = of_warp;
  __syncthreads();
  const float greatest = warp_greatest(lane < blockDim.x / 32 ? greatests[lane] : kLowest);
  return {greatest, block_sum(sums, own.sum * power_of(own.greatest - greatest))};
}

template <Element kType>
WW_DEVICE void cross_entropy(const LossParams& params) {
  const LogitRow<kType> row{params};
  const i64 label = params.labels[blockIdx.x];
  const bool counts = label != params.ignored;
  const bool in_range = label >= 0 && label < params.width;
  Softmax softmax{0, 1};
  if (params.losses != nullptr) {
    float loss = 0;
    if (counts) {
      const float logit =
          in_range ? row.at(label) : 0;  // before the barriers, after which it may be overwritten
      softmax = softmax_of(row);
      if (!in_range) softmax.sum = __uint_as_float(0x7FFFFFFF);
      loss = (softmax.greatest - logit) + logf(softmax.sum);
    } else if (params.copy != nullptr) {
      if (row.has_edge) row.keep_edge(0);
      row.for_each_vector(false, [&](int column, const Floats& zeros) { row.keep(column, zeros); });
    }
    if (threadIdx.x == 0) {
      params.losses[blockIdx.x] = loss;
      params.softmaxes[blockIdx.x] = softmax;
    }
  } else {
    softmax = params.softmaxes[blockIdx.x];
  }
  if (params.gradient == nullptr) return;

  const float upstream = params.upstream[blockIdx.x * params.upstream_stride];
  const float inverse = 1 / softmax.sum;
  const float inverse_cap = params.cap == 0 ? 0 : 1 / params.cap;
  const auto gradient_of = [&](int column, float logit) {
    const float error =
        power_of(logit - softmax.greatest) * inverse - (column == static_cast<int>(label) ? 1 : 0);
    const float tanh = params.cap == 0 ? 0 : logit * inverse_cap;
    return counts ? error * upstream * (1 - tanh * tanh) : 0;
  };
  if (row.has_edge)
    ptx::store_element<kType>(params.gradient, row.first + row.edge, gradient_of(row.edge, row.at(row.edge)));
  row.for_each_vector(counts, [&](int column, const Floats& values) {
    const bool is_usual = counts && params.cap == 0 && static_cast<u32>(label - column) >= kVector;
    store({params.gradient, kType}, row.first + column,
          is_usual
              ? each([&](int i) { return power_of(values.at[i] - softmax.greatest) * (inverse * upstream); })
              : each([&](int i) { return gradient_of(column + i, values.at[i]); }));
  });
}

}  // namespace warpwright::training
