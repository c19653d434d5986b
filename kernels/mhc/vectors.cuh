// Short runs of elements in registers, and sums across a warp.
#pragma once

#include "kernels/ptx/convert.cuh"

namespace warpwright::mhc {

constexpr u32 kAllLanes = 0xffffffff;

// Consecutive 16-bit elements that one instruction moves.
template <Element kType, int kCount>
struct alignas(2 * kCount) Packed {
  u32 words[kCount / 2];

  WW_DEVICE float operator[](int i) const {
    const u32 word = words[i / 2];
    if constexpr (kType == Element::bf16) {
      return __uint_as_float(i % 2 == 0 ? word << 16 : word & 0xffff0000);
    } else {
      return ptx::widen<kType>(static_cast<u16>(i % 2 == 0 ? word : word >> 16));
    }
  }

  static WW_DEVICE Packed at(const void* address) { return *static_cast<const Packed*>(address); }
  WW_DEVICE void store(void* address) const { *static_cast<Packed*>(address) = *this; }

  // Element i is value(i), rounded.
  template <class Function>
  static WW_DEVICE Packed from(Function value) {
    Packed packed;
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) packed.words[i] = ptx::pack<kType>(value(2 * i), value(2 * i + 1));
    return packed;
  }
};

// An even number of floats, aligned as far as that number allows.
template <int kCount>
struct alignas(kCount % 4 == 0 ? 16 : 8) Floats {
  float values[kCount];

  WW_DEVICE float operator[](int i) const { return values[i]; }
  WW_DEVICE float& operator[](int i) { return values[i]; }

  static WW_DEVICE Floats at(const float* address) { return *reinterpret_cast<const Floats*>(address); }

  // Spelt out, since a copy of the whole struct may be split into single words.
  WW_DEVICE void store(float* address) const {
#pragma unroll
    for (int i = 0; i < kCount; i += kCount % 4 == 0 ? 4 : 2) {
      if constexpr (kCount % 4 == 0) {
        *reinterpret_cast<float4*>(address + i) = {values[i], values[i + 1], values[i + 2], values[i + 3]};
      } else {
        *reinterpret_cast<float2*>(address + i) = {values[i], values[i + 1]};
      }
    }
  }
};

// What storing `value` and loading it again would give.
template <Element kType>
WW_DEVICE float rounded(float value) {
  const u32 word = ptx::pack<kType>(0.0F, value);
  return kType == Element::bf16 ? __uint_as_float(word) : ptx::widen<kType>(static_cast<u16>(word >> 16));
}

// Among each kLanes neighbouring lanes. All of them get the same bits.
template <int kLanes>
WW_DEVICE float lane_sum(float value) {
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(kAllLanes, value, distance);
  }
  return value;
}

// Adds kCount values across two lanes at the cost of kCount / 2 shuffles: the lane with bit `distance` clear
// is left with the sums of the first half, and the other with those of the second, both at the front.
template <int kCount>
WW_DEVICE void fold_lanes(float* values, int distance) {
  const bool upper = (threadIdx.x & distance) != 0;
#pragma unroll
  for (int i = 0; i < kCount / 2; ++i) {
    const float low = values[i];
    const float high = values[i + kCount / 2];
    values[i] = (upper ? high : low) + __shfl_xor_sync(kAllLanes, upper ? low : high, distance);
  }
}

// The largest power of two that does not exceed `magnitude`, kept where its reciprocal is a normal number.
struct PowerOfTwo {
  float value, inverse;

  explicit WW_DEVICE PowerOfTwo(float magnitude) {
    const u32 exponent = lesser(greater(__float_as_uint(magnitude) >> 23, 1U), 253U);
    value = __uint_as_float(exponent << 23);
    inverse = __uint_as_float((254 - exponent) << 23);
  }
};

}  // namespace warpwright::mhc
