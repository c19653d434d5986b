// Types and arithmetic that the host and the device share. Like all of kernels/, it needs no other header.
#pragma once

#ifdef __CUDACC__
#define WW_SHARED __host__ __device__ constexpr
#define WW_DEVICE __device__ __forceinline__
#else
#define WW_SHARED constexpr
#endif

namespace warpwright {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long;
using i64 = long;

// A CUtensorMap.
struct alignas(128) TensorMap {
  u64 words[16];
};

// How numbers are stored.
enum class Element : u8 { bf16, fp16, fp32, e4m3, e5m2, int8, int32, int4, e2m1, e8m0 };

WW_SHARED int bits(Element element) {
  if (element == Element::fp32 || element == Element::int32) return 32;
  if (element == Element::int4 || element == Element::e2m1) return 4;
  return element == Element::bf16 || element == Element::fp16 ? 16 : 8;
}

template <class T>
WW_SHARED T ceil_div(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <class T>
WW_SHARED T round_up(T value, T multiple) {
  return ceil_div(value, multiple) * multiple;
}

template <class T>
WW_SHARED T lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T>
WW_SHARED T greater(T a, T b) {
  return a < b ? b : a;
}

}  // namespace warpwright
