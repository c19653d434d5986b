// Vectors of eight numbers between memory and fp32, and sums over a block.
#pragma once

#include "kernels/norm/rms.cuh"
#include "kernels/ptx/global.cuh"
#include "kernels/training/params.hpp"

namespace warpwright::training {

struct Floats {
  float at[kVector];
};

// The vector of `formula(i)`.
template <class Formula>
WW_DEVICE Floats each(Formula formula) {
  Floats values;
#pragma unroll
  for (int i = 0; i < kVector; ++i) values.at[i] = formula(i);
  return values;
}

// As it lay in memory. Widening is a step of its own, so that several loads can be in flight.
struct Stored {
  uint4 low, high;
};

WW_DEVICE u8* address_of(const Array& array, i64 index) {
  return static_cast<u8*>(array.data) + index * (array.type == Element::fp32 ? 4 : 2);
}

// Zeros if the array is absent, or unless `inside`.
WW_DEVICE Stored load(const Array& array, i64 index, bool inside = true) {
  Stored stored{};
  if (inside && array.data != nullptr) {
    stored.low = ptx::load_vector(address_of(array, index));
    if (array.type == Element::fp32) stored.high = ptx::load_vector(address_of(array, index) + 16);
  }
  return stored;
}

// Whole vectors, into the L2.
WW_DEVICE void prefetch(const Array& array, i64 index, int count) {
  if (array.data != nullptr)
    ptx::bulk_prefetch(address_of(array, index), count * (array.type == Element::fp32 ? 4 : 2));
}

template <Element kType>
WW_DEVICE Floats widened(uint4 pairs) {
  const float2 values[] = {ptx::unpack<kType>(pairs.x), ptx::unpack<kType>(pairs.y),
                           ptx::unpack<kType>(pairs.z), ptx::unpack<kType>(pairs.w)};
  return each([&](int i) { return i % 2 == 0 ? values[i / 2].x : values[i / 2].y; });
}

WW_DEVICE Floats widen(const Array& array, const Stored& stored) {
  const auto [low, high] = stored;
  if (array.type == Element::bf16) return widened<Element::bf16>(low);
  if (array.type == Element::fp16) return widened<Element::fp16>(low);
  const u32 words[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
  return each([&](int i) { return __uint_as_float(words[i]); });
}

template <Element kType>
WW_DEVICE uint4 narrowed(const Floats& values) {
  const auto pair = [&](int i) { return ptx::pack<kType>(values.at[i], values.at[i + 1]); };
  return {pair(0), pair(2), pair(4), pair(6)};
}

WW_DEVICE void store(const Array& array, i64 index, const Floats& values) {
  auto* to = reinterpret_cast<uint4*>(address_of(array, index));
  const auto word = [&](int i) { return __float_as_uint(values.at[i]); };
  if (array.type == Element::fp32) {
    to[0] = {word(0), word(1), word(2), word(3)};
    to[1] = {word(4), word(5), word(6), word(7)};
  } else {
    *to = array.type == Element::bf16 ? narrowed<Element::bf16>(values) : narrowed<Element::fp16>(values);
  }
}

WW_DEVICE float dot(const Floats& a, const Floats& b) {
  float sum = 0;
#pragma unroll
  for (int i = 0; i < kVector; ++i) sum += a.at[i] * b.at[i];
  return sum;
}

// Shared memory with a number for each warp. Between two uses of one there must be a barrier.
using WarpSums = float[kMostThreads / 32];

WW_DEVICE void post_sum(WarpSums& sums, float value) {
  value = norm::warp_sum(value);
  if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = value;
}

// After a barrier: the sum of what all threads have posted.
WW_DEVICE float posted_sum(const WarpSums& sums) {
  const u32 lane = threadIdx.x % 32;
  return norm::warp_sum(lane < blockDim.x / 32 ? sums[lane] : 0);
}

WW_DEVICE float block_sum(WarpSums& sums, float value) {
  post_sum(sums, value);
  __syncthreads();
  return posted_sum(sums);
}

}  // namespace warpwright::training
