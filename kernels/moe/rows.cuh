// The kernels that give a thread 16 bytes of a row: the gated activation, and the sum over a token's experts.
#pragma once

#include "kernels/gemm/activation.cuh"
#include "kernels/moe/params.hpp"
#include "kernels/ptx/convert.cuh"
#include "kernels/ptx/global.cuh"
#include "kernels/ptx/sync.cuh"

namespace warpwright::moe {

template <Element kType>
WW_DEVICE void widen_vector(uint4 vector, float* values) {
  const u32 words[] = {vector.x, vector.y, vector.z, vector.w};
#pragma unroll
  for (int i = 0; i < kVector / 2; ++i) {
    const float2 pair = ptx::unpack<kType>(words[i]);
    values[2 * i] = pair.x;
    values[2 * i + 1] = pair.y;
  }
}

template <Element kType>
WW_DEVICE void store_vector(void* array, i64 index, const float* values) {
  *reinterpret_cast<uint4*>(static_cast<u16*>(array) + index) = {
      ptx::pack<kType>(values[0], values[1]), ptx::pack<kType>(values[2], values[3]),
      ptx::pack<kType>(values[4], values[5]), ptx::pack<kType>(values[6], values[7])};
}

// Zeros if there is no array.
WW_DEVICE uint4 vector_at(const void* array, i64 index) {
  return array == nullptr ? uint4{} : ptx::load_vector(static_cast<const u16*>(array) + index);
}

// Calls `work(row, column)` for each of this thread's vectors.
template <class Work>
WW_DEVICE void for_each_vector(int rows, int width, Work work) {
  const u32 runs = ceil_div(width, 32 * kVector);  // a warp takes one at a time
  const u32 warps = blockDim.x / 32;
  for (u32 run = blockIdx.x * warps + threadIdx.x / 32; run < rows * runs; run += gridDim.x * warps) {
    const int column = (run % runs * 32 + threadIdx.x % 32) * kVector;
    if (column < width) work(i64{run / runs}, column);
  }
}

template <Element kType>
WW_DEVICE void gate(const GateParams& params) {
  ptx::launch_dependents();
  ptx::wait_for_prior_grids();
  for_each_vector(params.rows, params.width, [&](i64 row, int column) {
    const bool interleaved = params.interleaved;
    const i64 first = 2 * row * params.width + (interleaved ? 2 * column : column);
    const uint4 low = vector_at(params.product, first);
    const uint4 high = vector_at(params.product, first + (interleaved ? kVector : params.width));
    float product[2 * kVector];
    widen_vector<kType>(low, product);
    widen_vector<kType>(high, product + kVector);
    float result[kVector];
#pragma unroll
    for (int i = 0; i < kVector; ++i) {
      result[i] =
          gemm::activate(params.nonlinearity, interleaved ? product[2 * i] : product[i]) *
          gemm::up_factor(params.nonlinearity, interleaved ? product[2 * i + 1] : product[kVector + i]);
    }
    store_vector<kType>(params.result, row * params.width + column, result);
  });
}

template <Element kType>
WW_DEVICE void accumulate(float* sums, float factor, uint4 vector) {
  float values[kVector];
  widen_vector<kType>(vector, values);
#pragma unroll
  for (int i = 0; i < kVector; ++i) sums[i] = fmaf(factor, values[i], sums[i]);
}

// The last of the `count` shares repeats.
template <int kCount>
WW_DEVICE void load_shares(const CombineParams& params, i64 first, int count, float* shares) {
  const auto fill = [&](auto load) {
#pragma unroll
    for (int j = 0; j < kCount; ++j) shares[j] = load(first + lesser(j, count - 1));
  };
  if (params.shares == nullptr) {
    fill([](i64) { return 1.0F; });
  } else if (params.share_type == Element::fp32) {
    fill([&](i64 pair) { return ptx::load_element<Element::fp32>(params.shares, pair); });
  } else if (params.share_type == Element::bf16) {
    fill([&](i64 pair) { return ptx::load_element<Element::bf16>(params.shares, pair); });
  } else {
    fill([&](i64 pair) { return ptx::load_element<Element::fp16>(params.shares, pair); });
  }
}

// Adds the rows of up to `kCount` pairs, whose loads are all in flight together.
template <Element kType, int kCount>
WW_DEVICE void add_rows(const CombineParams& params, i64 first, int count, int column, float* sums) {
  int places[kCount];
  float shares[kCount];
#pragma unroll
  for (int j = 0; j < kCount; ++j) places[j] = j < count ? params.places[first + j] : -1;
  load_shares<kCount>(params, first, count, shares);
  const u16* from = static_cast<const u16*>(params.rows) + column;
  uint4 rows[kCount] = {};
  ptx::wait_for_prior_grids();
#pragma unroll
  for (int j = 0; j < kCount; ++j) {
    if (places[j] >= 0) rows[j] = ptx::load_vector(from + i64{places[j]} * params.width);
  }
#pragma unroll
  for (int j = 0; j < kCount; ++j) accumulate<kType>(sums, places[j] >= 0 ? shares[j] : 0, rows[j]);
}

template <Element kType>
WW_DEVICE void combine(const CombineParams& params) {
  constexpr int kAtOnce = 8;
  ptx::launch_dependents();
  if (!params.is_routed_ahead) ptx::wait_for_prior_grids();
  for_each_vector(params.tokens, params.width, [&](i64 token, int column) {
    const i64 index = token * params.width + column;
    const uint4 addend = vector_at(params.addend, index);
    const uint4 shared = vector_at(params.shared, index);
    const auto* logits = static_cast<const u16*>(params.shared_logits);
    const u16 logit = logits == nullptr ? 0 : logits[token * params.shared_logit_stride];
    float sums[kVector] = {};
#pragma unroll 1
    for (int j = 0; j < params.top; j += kAtOnce)
      add_rows<kType, kAtOnce>(params, token * params.top + j, params.top - j, column, sums);
    accumulate<kType>(sums, logits == nullptr ? 1 : gemm::times_sigmoid(1, ptx::widen<kType>(logit)), shared);
    accumulate<kType>(sums, 1, addend);
    store_vector<kType>(params.y, index, sums);
  });
}

}  // namespace warpwright::moe
