// Arithmetic on two 16-bit numbers in one word. Each result is rounded once, and subnormals are kept.
#pragma once

#include "kernels/ptx/convert.cuh"

namespace warpwright::ptx {

// (bits & mask) | others, as one instruction. With two constants the compiler would take two.
WW_DEVICE u32 select_bits(u32 bits, u32 mask, u32 others) {
  u32 result;
  asm("lop3.b32 %0, %1, %2, %3, 0xEA;" : "=r"(result) : "r"(bits), "r"(mask), "r"(others));
  return result;
}

// The low or the high half, in both. The instruction that reads it does this for nothing.
WW_DEVICE u32 half_twice(u32 pair, int high) {
  u16 halves[2];
  asm("mov.b32 {%0, %1}, %2;" : "=h"(halves[0]), "=h"(halves[1]) : "r"(pair));
  asm("mov.b32 %0, {%1, %1};" : "=r"(pair) : "h"(halves[high]));
  return pair;
}

template <Element kType>
WW_DEVICE u32 subtract_pairs(u32 a, u32 b) {
  if constexpr (kType == Element::bf16) {
    asm("sub.rn.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  } else {
    asm("sub.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  }
  return a;
}

template <Element kType>
WW_DEVICE u32 multiply_pairs(u32 a, u32 b) {
  if constexpr (kType == Element::bf16) {
    asm("mul.rn.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  } else {
    asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  }
  return a;
}

template <Element kType>
WW_DEVICE u32 multiply_add_pairs(u32 a, u32 b, u32 c) {
  if constexpr (kType == Element::bf16) {
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  } else {
    asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  }
  return a;
}

// Of each half, the greater magnitude, or NaN if either is. The signs mean nothing.
template <Element kType>
WW_DEVICE u32 greater_magnitudes(u32 a, u32 b) {
  if constexpr (kType == Element::bf16) {
    asm("max.NaN.xorsign.abs.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  } else {
    asm("max.NaN.xorsign.abs.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  }
  return a;
}

// From the two low bytes, as signed integers.
WW_DEVICE u32 extend_signs(u32 bytes) {
  asm("prmt.b32 %0, %0, 0, 0x9180;" : "+r"(bytes));
  return bytes;
}

// To fp16, which holds every e4m3 number.
WW_DEVICE u32 widen_e4m3_pair(u16 codes) {
  u32 pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(codes));
  return pair;
}

}  // namespace warpwright::ptx
