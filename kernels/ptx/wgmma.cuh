// The warpgroup's tensor-core instruction, for operands in shared memory, or the rows in
// registers. Accumulates in fp32, or int32.
#pragma once

#include "kernels/ptx/types.hpp"

namespace warpwright::ptx {

WW_DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
WW_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int kPending>
WW_DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// The compiler does not know that accumulators change asynchronously: this keeps their uses on one side of a
// wait.
template <int kCount>
WW_DEVICE void pin_registers(float (&acc)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+f"(acc[i])::"memory");
}

template <class Word, int kCount>
WW_DEVICE void pin_registers(Word (&acc)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+r"(acc[i])::"memory");
}

// The low word of the descriptor of an operand in 128-byte swizzled rows; add bytes / 16 to move it.
// `slab_bytes` separates the slabs of 64 columns of an MN-major operand.
WW_DEVICE u32 wgmma_descriptor(u32 address, u32 slab_bytes) {
  return ((address & 0x3FFFF) >> 4) | (slab_bytes >> 4 << 16);
}

// The high word: 1024 bytes between groups of eight rows, and the 128-byte swizzle.
constexpr u64 kDescriptorHigh = u64{0x40000040} << 32;

// A whole descriptor for a K-major operand that is not swizzled. Its rows lie 16 bytes apart, with
// `pitch_bytes` to their next 16, and every group of eight is the same one.
WW_DEVICE u64 unswizzled_descriptor(u32 address, u32 pitch_bytes) {
  return wgmma_descriptor(address, pitch_bytes);
}

// An asm statement needs every operand spelled out, so each width's lists extend those of the one before.
// clang-format off
#define WW_ACC(as, i) as(acc[i]), as(acc[i + 1]), as(acc[i + 2]), as(acc[i + 3])
#define WW_ACC_8(as) WW_ACC(as, 0)
#define WW_ACC_16(as) WW_ACC_8(as), WW_ACC(as, 4)
#define WW_ACC_24(as) WW_ACC_16(as), WW_ACC(as, 8)
#define WW_ACC_32(as) WW_ACC_24(as), WW_ACC(as, 12)
#define WW_ACC_40(as) WW_ACC_32(as), WW_ACC(as, 16)
#define WW_ACC_48(as) WW_ACC_40(as), WW_ACC(as, 20)
#define WW_ACC_56(as) WW_ACC_48(as), WW_ACC(as, 24)
#define WW_ACC_64(as) WW_ACC_56(as), WW_ACC(as, 28)
#define WW_ACC_72(as) WW_ACC_64(as), WW_ACC(as, 32)
#define WW_ACC_80(as) WW_ACC_72(as), WW_ACC(as, 36)
#define WW_ACC_88(as) WW_ACC_80(as), WW_ACC(as, 40)
#define WW_ACC_96(as) WW_ACC_88(as), WW_ACC(as, 44)
#define WW_ACC_104(as) WW_ACC_96(as), WW_ACC(as, 48)
#define WW_ACC_112(as) WW_ACC_104(as), WW_ACC(as, 52)
#define WW_ACC_120(as) WW_ACC_112(as), WW_ACC(as, 56)
#define WW_ACC_128(as) WW_ACC_120(as), WW_ACC(as, 60)
#define WW_ACC_136(as) WW_ACC_128(as), WW_ACC(as, 64)
#define WW_ACC_144(as) WW_ACC_136(as), WW_ACC(as, 68)
#define WW_ACC_152(as) WW_ACC_144(as), WW_ACC(as, 72)
#define WW_ACC_160(as) WW_ACC_152(as), WW_ACC(as, 76)
#define WW_ACC_168(as) WW_ACC_160(as), WW_ACC(as, 80)
#define WW_ACC_176(as) WW_ACC_168(as), WW_ACC(as, 84)
#define WW_ACC_184(as) WW_ACC_176(as), WW_ACC(as, 88)
#define WW_ACC_192(as) WW_ACC_184(as), WW_ACC(as, 92)
#define WW_ACC_200(as) WW_ACC_192(as), WW_ACC(as, 96)
#define WW_ACC_208(as) WW_ACC_200(as), WW_ACC(as, 100)
#define WW_ACC_216(as) WW_ACC_208(as), WW_ACC(as, 104)
#define WW_ACC_224(as) WW_ACC_216(as), WW_ACC(as, 108)
#define WW_ACC_232(as) WW_ACC_224(as), WW_ACC(as, 112)
#define WW_ACC_240(as) WW_ACC_232(as), WW_ACC(as, 116)
#define WW_ACC_248(as) WW_ACC_240(as), WW_ACC(as, 120)
#define WW_ACC_256(as) WW_ACC_248(as), WW_ACC(as, 124)
#define WW_NAMES_8 "%0, %1, %2, %3"
#define WW_NAMES_16 WW_NAMES_8 ", %4, %5, %6, %7"
#define WW_NAMES_24 WW_NAMES_16 ", %8, %9, %10, %11"
#define WW_NAMES_32 WW_NAMES_24 ", %12, %13, %14, %15"
#define WW_NAMES_40 WW_NAMES_32 ", %16, %17, %18, %19"
#define WW_NAMES_48 WW_NAMES_40 ", %20, %21, %22, %23"
#define WW_NAMES_56 WW_NAMES_48 ", %24, %25, %26, %27"
#define WW_NAMES_64 WW_NAMES_56 ", %28, %29, %30, %31"
#define WW_NAMES_72 WW_NAMES_64 ", %32, %33, %34, %35"
#define WW_NAMES_80 WW_NAMES_72 ", %36, %37, %38, %39"
#define WW_NAMES_88 WW_NAMES_80 ", %40, %41, %42, %43"
#define WW_NAMES_96 WW_NAMES_88 ", %44, %45, %46, %47"
#define WW_NAMES_104 WW_NAMES_96 ", %48, %49, %50, %51"
#define WW_NAMES_112 WW_NAMES_104 ", %52, %53, %54, %55"
#define WW_NAMES_120 WW_NAMES_112 ", %56, %57, %58, %59"
#define WW_NAMES_128 WW_NAMES_120 ", %60, %61, %62, %63"
#define WW_NAMES_136 WW_NAMES_128 ", %64, %65, %66, %67"
#define WW_NAMES_144 WW_NAMES_136 ", %68, %69, %70, %71"
#define WW_NAMES_152 WW_NAMES_144 ", %72, %73, %74, %75"
#define WW_NAMES_160 WW_NAMES_152 ", %76, %77, %78, %79"
#define WW_NAMES_168 WW_NAMES_160 ", %80, %81, %82, %83"
#define WW_NAMES_176 WW_NAMES_168 ", %84, %85, %86, %87"
#define WW_NAMES_184 WW_NAMES_176 ", %88, %89, %90, %91"
#define WW_NAMES_192 WW_NAMES_184 ", %92, %93, %94, %95"
#define WW_NAMES_200 WW_NAMES_192 ", %96, %97, %98, %99"
#define WW_NAMES_208 WW_NAMES_200 ", %100, %101, %102, %103"
#define WW_NAMES_216 WW_NAMES_208 ", %104, %105, %106, %107"
#define WW_NAMES_224 WW_NAMES_216 ", %108, %109, %110, %111"
#define WW_NAMES_232 WW_NAMES_224 ", %112, %113, %114, %115"
#define WW_NAMES_240 WW_NAMES_232 ", %116, %117, %118, %119"
#define WW_NAMES_248 WW_NAMES_240 ", %120, %121, %122, %123"
#define WW_NAMES_256 WW_NAMES_248 ", %124, %125, %126, %127"

// `a_`, `b_`, `add_`, `types_` and `flags_` are the numbers of the five operands that follow the accumulators.
#define WW_WGMMA_OF(as, n, a_, b_, add_, types_, flags_)                                                     \
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %" #add_ ", 0; wgmma.mma_async.sync.aligned.m64n" #n "%" #types_ \
               " {" WW_NAMES_##n "}, %" #a_ ", %" #b_ ", p%" #flags_ "; }"                                   \
               : WW_ACC_##n(as)                                                                             \
               : "l"(a), "l"(b), "r"(u32{add}),                                                              \
                 "C"(WgmmaTypes<kA, kB>::kText), "C"(WgmmaFlags<kA, kAMajorMn, kBMajorMn>::kText))
// The same, with three more operands for the rest of a fragment.
#define WW_WGMMA_HELD(n, a_, b_, add_, types_, flags_, a1_, a2_, a3_)                                          \
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %" #add_ ", 0; wgmma.mma_async.sync.aligned.m64n" #n "%" #types_ \
               " {" WW_NAMES_##n "}, {%" #a_ ", %" #a1_ ", %" #a2_ ", %" #a3_ "}, %" #b_ ", p%" #flags_ "; }"  \
               : WW_ACC_##n("+f")                                                                           \
               : "r"(a[0]), "l"(b), "r"(u32{add}), "C"(WgmmaTypes<kA, kB>::kText), "C"(kHeldFlags),          \
                 "r"(a[1]), "r"(a[2]), "r"(a[3]))
#define WW_WGMMA(n, a_, b_, add_, types_, flags_, a1_, a2_, a3_)                                    \
  if constexpr (kCount == n / 2) {                                                                  \
    if constexpr (sizeof(Rows) == 16) WW_WGMMA_HELD(n, a_, b_, add_, types_, flags_, a1_, a2_, a3_); \
    else if constexpr (kA == Element::int8) WW_WGMMA_OF("+r", n, a_, b_, add_, types_, flags_);     \
    else WW_WGMMA_OF("+f", n, a_, b_, add_, types_, flags_);                                        \
  }

template <Element kA, Element kB> struct WgmmaTypes;
#define WW_TYPES(a, b, text) \
  template <> struct WgmmaTypes<Element::a, Element::b> { static constexpr char kText[] = text; };
WW_TYPES(bf16, bf16, "k16.f32.bf16.bf16")
WW_TYPES(fp16, fp16, "k16.f32.f16.f16")
WW_TYPES(e4m3, e4m3, "k32.f32.e4m3.e4m3")
WW_TYPES(e4m3, e5m2, "k32.f32.e4m3.e5m2")
WW_TYPES(e5m2, e4m3, "k32.f32.e5m2.e4m3")
WW_TYPES(e5m2, e5m2, "k32.f32.e5m2.e5m2")
WW_TYPES(int8, int8, "k32.s32.s8.s8")

// Floating types take the operands' signs, and 16-bit ones their transpositions too.
template <Element kA, bool kAMajorMn, bool kBMajorMn, int kBytes = kA == Element::int8 ? 0 : bits(kA) / 8>
struct WgmmaFlags { static constexpr char kText[] = {',', '1', ',', '1', ',', '0' + kAMajorMn, ',', '0' + kBMajorMn, 0}; };
template <Element kA> struct WgmmaFlags<kA, false, false, 1> { static constexpr char kText[] = ",1,1"; };
template <Element kA> struct WgmmaFlags<kA, false, false, 0> { static constexpr char kText[] = " "; };
constexpr char kHeldFlags[] = ",1,1,0";

// acc = (add ? acc : 0) + A B over 32 bytes of K, for 64 rows and 2 * kCount columns. Lane l of warp w holds
// in acc[i] the row 16 w + l / 4 + 8 (i / 2 % 2) and the column 8 (i / 4) + 2 (l % 4) + i % 2.
// `a` is a descriptor, or in 16 bits the four words of a fragment, which is laid out as mma.sync's.
template <Element kA, bool kAMajorMn, bool kBMajorMn, Element kB = kA, class Accumulator, int kCount, class Rows>
WW_DEVICE void wgmma(Accumulator (&acc)[kCount], const Rows& a, u64 b, bool add) {
  static_assert(kCount % 4 == 0 && kCount <= 128);
  WW_WGMMA(8, 4, 5, 6, 7, 8, 9, 10, 11)
  WW_WGMMA(16, 8, 9, 10, 11, 12, 13, 14, 15)
  WW_WGMMA(24, 12, 13, 14, 15, 16, 17, 18, 19)
  WW_WGMMA(32, 16, 17, 18, 19, 20, 21, 22, 23)
  WW_WGMMA(40, 20, 21, 22, 23, 24, 25, 26, 27)
  WW_WGMMA(48, 24, 25, 26, 27, 28, 29, 30, 31)
  WW_WGMMA(56, 28, 29, 30, 31, 32, 33, 34, 35)
  WW_WGMMA(64, 32, 33, 34, 35, 36, 37, 38, 39)
  WW_WGMMA(72, 36, 37, 38, 39, 40, 41, 42, 43)
  WW_WGMMA(80, 40, 41, 42, 43, 44, 45, 46, 47)
  WW_WGMMA(88, 44, 45, 46, 47, 48, 49, 50, 51)
  WW_WGMMA(96, 48, 49, 50, 51, 52, 53, 54, 55)
  WW_WGMMA(104, 52, 53, 54, 55, 56, 57, 58, 59)
  WW_WGMMA(112, 56, 57, 58, 59, 60, 61, 62, 63)
  WW_WGMMA(120, 60, 61, 62, 63, 64, 65, 66, 67)
  WW_WGMMA(128, 64, 65, 66, 67, 68, 69, 70, 71)
  WW_WGMMA(136, 68, 69, 70, 71, 72, 73, 74, 75)
  WW_WGMMA(144, 72, 73, 74, 75, 76, 77, 78, 79)
  WW_WGMMA(152, 76, 77, 78, 79, 80, 81, 82, 83)
  WW_WGMMA(160, 80, 81, 82, 83, 84, 85, 86, 87)
  WW_WGMMA(168, 84, 85, 86, 87, 88, 89, 90, 91)
  WW_WGMMA(176, 88, 89, 90, 91, 92, 93, 94, 95)
  WW_WGMMA(184, 92, 93, 94, 95, 96, 97, 98, 99)
  WW_WGMMA(192, 96, 97, 98, 99, 100, 101, 102, 103)
  WW_WGMMA(200, 100, 101, 102, 103, 104, 105, 106, 107)
  WW_WGMMA(208, 104, 105, 106, 107, 108, 109, 110, 111)
  WW_WGMMA(216, 108, 109, 110, 111, 112, 113, 114, 115)
  WW_WGMMA(224, 112, 113, 114, 115, 116, 117, 118, 119)
  WW_WGMMA(232, 116, 117, 118, 119, 120, 121, 122, 123)
  WW_WGMMA(240, 120, 121, 122, 123, 124, 125, 126, 127)
  WW_WGMMA(248, 124, 125, 126, 127, 128, 129, 130, 131)
  WW_WGMMA(256, 128, 129, 130, 131, 132, 133, 134, 135)
}
// clang-format on

}  // namespace warpwright::ptx
