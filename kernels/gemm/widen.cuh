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

// Unless `kScales`, the scales are left for the caller to apply.
template <Element kCode, Element kScale, Element kType, bool kScales = true>
class Widener;

// The first line's codes are the low nibbles of their bytes, and the second's the high ones. One exact
// multiply-add takes either, where it lies, to the code less its zero point. In fp16 the byte is put in the
// last places of 1024. In bf16 it is that many times 2^-133 by itself, and no factor brings that past 2^-6.
template <Element kScale, Element kType, bool kScales>
class Widener<Element::int4, kScale, kType, kScales> {
  static constexpr bool kBf16 = kType == Element::bf16;
  static constexpr u32 kBase = kBf16 ? 0 : 0x64006400;
  static constexpr u32 kLowFactor = kBf16 ? 0x7F007F00 : 0x3C003C00;   // 2^127 or 1
  static constexpr u32 kHighFactor = kBf16 ? 0x7D007D00 : 0x2C002C00;  // a sixteenth of that
  // An fp16 scale is the sum of two bf16 numbers, and a code times the smaller is exact.
  static constexpr bool kSplits = kScale == Element::fp16 && kType == Element::bf16;

 public:
  static constexpr float kShortfall = kBf16 ? 64 : 1;
  float2 exact;  // the two lines' scales

  // A half of `scales` for each line, and the low nibble of a byte of `zeros`.
  WW_DEVICE void set(u32 scales, u32 zeros) {
    // In the last places of 2 or of 1024, to give -z / 64, or -1024 - z and -64 - z.
    const u32 placed =
        ptx::select_bits(__byte_perm(zeros, 0, 0x4140), 0x000F000F, kBf16 ? 0x40004000 : kBase);
    offsets_ = ptx::subtract_pairs<kType>(kBf16 ? 0x40004000 : 0x63800000, placed);
    exact = ptx::unpack<kScale>(scales);
    scales_ = kScale == kType ? scales : ptx::pack<kType>(exact.x, exact.y);
    const float2 rounded = ptx::unpack<kType>(scales_);
    if constexpr (kSplits) rests_ = ptx::pack<kType>(exact.x - rounded.x, exact.y - rounded.y);
  }

  WW_DEVICE void widen(u32 word, FragmentPairs& pairs) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const u32 bytes = ptx::select_bits(word >> i / 2 * 8, 0x000F000F << i % 2 * 4, kBase);
      const u32 codes = ptx::multiply_add_pairs<kType>(bytes, i % 2 == 0 ? kLowFactor : kHighFactor,
                                                       ptx::half_twice(offsets_, i % 2));
      if constexpr (!kScales) {
        pairs[i] = codes;
      } else if constexpr (kSplits) {
        pairs[i] =
            ptx::multiply_add_pairs<kType>(codes, ptx::half_twice(scales_, i % 2),
                                           ptx::multiply_pairs<kType>(codes, ptx::half_twice(rests_, i % 2)));
      } else {
        pairs[i] = ptx::multiply_pairs<kType>(codes, ptx::half_twice(scales_, i % 2));
      }
    }
  }

 private:
  u32 offsets_, scales_, rests_;
};

// With its sign at the top, and its other bits at the foot of the exponent, a code is a 16-bit number: its
// value over 2^126 in bf16, and over 2^14 in fp16.
template <Element kType>
class Widener<Element::e2m1, Element::e8m0, kType> {
  static constexpr bool kBf16 = kType == Element::bf16;

 public:
  // No bf16 number is 2^126 times a large scale. So the weights are left this much too small.
  static constexpr float kShortfall = kBf16 ? 0x1p32F : 1;

  // A half for each line.
  WW_DEVICE void set(u32 exponents, u32 /*zeros*/) {
    scales_ =
        kBf16 ? exponents * 128 + (126 - 32) * 0x00800080
              : ptx::pack<kType>(__uint_as_float(exponents << 23), __uint_as_float(exponents >> 16 << 23));
  }

  WW_DEVICE void widen(u32 word, FragmentPairs& pairs) const {
    constexpr u32 kSigns = 0x80008000;
    constexpr u32 kMagnitudes = 0x01C001C0;
    // One multiplication makes the last pair's three turns, since no two bits meet.
    const u64 turned = u64{word & 0x60036003} * (1U << 5 | 1U << 10 | 1U << 15);
    const u32 words[]{word, word << 3, __funnelshift_r(word, word, 3),
                      static_cast<u32>(turned) | static_cast<u32>(turned >> 32)};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      u32 pair = words[i] & (kSigns | kMagnitudes);
      if constexpr (!kBf16) {
        pair = ptx::select_bits(words[i], kSigns, (words[i] & kMagnitudes) << 3);
        pair = ptx::multiply_pairs<kType>(pair, 0x74007400);
      }
      pairs[i] = ptx::multiply_pairs<kType>(pair, ptx::half_twice(scales_, i % 2));
    }
  }

 private:
  u32 scales_;
};

// With its sign at the top, and its other bits at the foot of the exponent, a code is a bf16 number: its
// value over 2^120. That reads the code for NaN as 480.
template <Element kType, bool kScales>
class Widener<Element::e4m3, Element::fp32, kType, kScales> {
 public:
  static constexpr float kShortfall = 1;
  float2 exact;  // the two lines' scales

  // Two neighbours.
  WW_DEVICE u32 widen(u32 codes, int line) const {
    if constexpr (!kScales && kType == Element::bf16)
      return ptx::multiply_pairs<kType>(ptx::extend_signs(codes) << 4 & 0x87F087F0, 0x7B807B80);
    const u32 halves = ptx::widen_e4m3_pair(static_cast<u16>(codes));
    if constexpr (!kScales) return halves;
    const float2 values = ptx::unpack<Element::fp16>(halves);
    const float scale = line == 0 ? exact.x : exact.y;
    return ptx::pack<kType>(values.x * scale, values.y * scale);
  }
};

}  // namespace warpwright::gemm
