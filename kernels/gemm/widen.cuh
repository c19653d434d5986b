// Turns narrow weights into the 16-bit pairs of the tensor cores' fragments. Each is its code's value times
// its scale, rounded once.
//
// A thread has two lines, which are rows of the weight. A fragment is 16 of K: a pair of each line, and then
// each line's pair 8 further on. A `Widener` holds what one group of both lines shares.
#pragma once

#include "kernels/packing.hpp"
#include "kernels/ptx/pairs.cuh"

namespace warpwright::gemm {

using FragmentPairs = u32[4];

template <Element kCode, Element kScale, Element kType>
class Widener;

template <Element kScale, Element kType>
class Widener<Element::int4, kScale, kType> {
  // A code in its low bits is added to this number, 128 or 1024, whose last place is 1.
  static constexpr u32 kBase = kType == Element::bf16 ? 0x43004300 : 0x64006400;
  // An fp16 scale is the sum of two bf16 numbers, and a code times the smaller is exact.
  static constexpr bool kSplits = kScale == Element::fp16 && kType == Element::bf16;

 public:
  static constexpr float kShortfall = 1;

  // A half of `scales` for each line, and the low nibble of a byte of `zeros`.
  WW_DEVICE void set(u32 scales, u32 zeros) {
    zeros_ = ptx::select_bits(__byte_perm(zeros, 0, 0x4140), 0x000F000F, kBase);
    const float2 exact = ptx::unpack<kScale>(scales);
    scales_ = kScale == kType ? scales : ptx::pack<kType>(exact.x, exact.y);
    const float2 rounded = ptx::unpack<kType>(scales_);
    if constexpr (kSplits) rests_ = ptx::pack<kType>(exact.x - rounded.x, exact.y - rounded.y);
  }

  WW_DEVICE void widen(u32 word, FragmentPairs& pairs) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const u32 codes = ptx::subtract_pairs<kType>(ptx::select_bits(word >> 4 * i, 0x000F000F, kBase),
                                                   ptx::half_twice(zeros_, i % 2));
      if constexpr (kSplits) {
        pairs[i] =
            ptx::multiply_add_pairs<kType>(codes, ptx::half_twice(scales_, i % 2),
                                           ptx::multiply_pairs<kType>(codes, ptx::half_twice(rests_, i % 2)));
      } else {
        pairs[i] = ptx::multiply_pairs<kType>(codes, ptx::half_twice(scales_, i % 2));
      }
    }
  }

 private:
  u32 zeros_, scales_, rests_;
};

// With its sign at the top, and its other bits at the foot of the exponent, a code is a 16-bit number: its
// value over 2^126 in bf16, and over 2^14 in fp16.
template <Element kType>
class Widener<Element::e2m1, Element::e8m0, kType> {
  static constexpr bool kBf16 = kType == Element::bf16;
  static constexpr PackedLayout kLayout{{Element::e2m1}};
  static constexpr int kLowBits = kBf16 ? 6 : 9;

 public:
  // No bf16 number is 2^126 times a large scale. So the weights are left this much too small.
  static constexpr float kShortfall = kBf16 ? 0x1p32F : 1;

  // A byte for each line.
  WW_DEVICE void set(u32 scales, u32 /*zeros*/) {
    const u32 exponents = __byte_perm(scales, 0, 0x4140);
    scales_ =
        kBf16 ? exponents * 128 + (126 - 32) * 0x00800080
              : ptx::pack<kType>(__uint_as_float(exponents << 23), __uint_as_float(exponents >> 16 << 23));
  }

  WW_DEVICE void widen(u32 word, FragmentPairs& pairs) const {
    constexpr u32 kSigns = 0x80008000;
    constexpr u32 kMagnitudes = 0x00070007 << kLowBits;
    constexpr PackedLayout kPlaces = kLayout;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int sign_shift = 15 - kPlaces.high_bit_at(i);
      const int shift = kLowBits - kPlaces.low_bits_at(i);
      const u32 moved = shift < 0 ? word >> -shift : word << shift;
      u32 pair = shift == sign_shift ? moved & (kSigns | kMagnitudes)
                                     : ptx::select_bits(word << sign_shift, kSigns, moved & kMagnitudes);
      if constexpr (!kBf16) pair = ptx::multiply_pairs<kType>(pair, 0x74007400);
      pairs[i] = ptx::multiply_pairs<kType>(pair, ptx::half_twice(scales_, i % 2));
    }
  }

 private:
  u32 scales_;
};

template <Element kType>
class Widener<Element::e4m3, Element::fp32, kType> {
 public:
  static constexpr float kShortfall = 1;

  WW_DEVICE void set(float first, float second) {
    scales_[0] = first;
    scales_[1] = second;
  }

  // Two neighbours.
  WW_DEVICE u32 widen(u32 codes, int line) const {
    const float2 values = ptx::unpack<Element::fp16>(ptx::widen_e4m3_pair(static_cast<u16>(codes)));
    return ptx::pack<kType>(values.x * scales_[line], values.y * scales_[line]);
  }

 private:
  float scales_[2];
};

}  // namespace warpwright::gemm
