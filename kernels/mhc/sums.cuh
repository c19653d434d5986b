// The ends of the backward passes. Partial sums are added in an order that only the launch shape decides, so
// a call gives the same bits every time.
#pragma once

#include "kernels/mhc/params.hpp"
#include "kernels/mhc/vectors.cuh"

namespace warpwright::mhc {

// The jobs' blocks follow each other in the grid.
WW_DEVICE void sum_parts(const SumParams& params, Place place) {
  __shared__ float way_sums[kSumsPerThread][kSumThreads];
  u32 block = place.x;
  int which = 0;
  while (block >= params.jobs[which].blocks) block -= params.jobs[which++].blocks;
  const SumJob job = params.jobs[which];

  const int width = kSumThreads / job.ways;
  const i64 first = i64{block} * kSumsPerThread * width + threadIdx.x % width;
  float sums[kSumsPerThread] = {};
  constexpr int kInFlight = 4;
  for (int base = threadIdx.x / width; base < job.parts; base += kInFlight * job.ways) {
    float terms[kInFlight][kSumsPerThread];
#pragma unroll
    for (int k = 0; k < kInFlight; ++k) {
      const int part = base + k * job.ways;
#pragma unroll
      for (int i = 0; i < kSumsPerThread; ++i) {
        const i64 index = first + i * width;
        terms[k][i] = part < job.parts && index < job.count ? job.in[part * job.stride + index] : 0.0F;
      }
    }
#pragma unroll
    for (int k = 0; k < kInFlight; ++k) {
#pragma unroll
      for (int i = 0; i < kSumsPerThread; ++i) sums[i] += terms[k][i];
    }
  }
  if (job.ways > 1) {
#pragma unroll
    for (int i = 0; i < kSumsPerThread; ++i) way_sums[i][threadIdx.x] = sums[i];
    __syncthreads();
    if (threadIdx.x >= width) return;
    for (int way = 1; way < job.ways; ++way) {
#pragma unroll
      for (int i = 0; i < kSumsPerThread; ++i) sums[i] += way_sums[i][way * width + threadIdx.x];
    }
  }
#pragma unroll
  for (int i = 0; i < kSumsPerThread; ++i) {
    if (first + i * width < job.count) job.out[first + i * width] = sums[i];
  }
}

// Parts of the bias's gradient, from dy.
template <Element kType>
WW_DEVICE void sum_tokens(const TokenSumParams& params, Place place) {
  const int column = 8 * (place.x * blockDim.x + threadIdx.x);
  if (column >= params.hidden) return;
  Floats<8> sums{};
#pragma unroll 8
  for (i64 token = place.y; token < params.tokens; token += place.height) {
    const auto run = Packed<kType, 8>::at(params.rows + token * params.hidden + column);
#pragma unroll
    for (int c = 0; c < 8; ++c) sums[c] += run[c];
  }
  sums.store(params.out + i64{place.y} * params.hidden + column);
}

// d_weight arrives as the gradient of the product of W and the norm weight, and is split between the two.
WW_DEVICE void split_norm_weight(const NormWeightParams& params, Place place) {
  const i64 column = i64{place.x} * kSumThreads + threadIdx.x;
  if (column >= params.width) return;
  const float norm_weight = params.norm_weight[column];
  float sum = 0.0F;
  for (int row = 0; row < params.rows; ++row) {
    const i64 at = row * params.width + column;
    const float gradient = params.d_weight[at];
    sum = fmaf(gradient, params.weight[at], sum);
    params.d_weight[at] = gradient * norm_weight;
  }
  params.d_norm_weight[column] = sum;
}

}  // namespace warpwright::mhc
