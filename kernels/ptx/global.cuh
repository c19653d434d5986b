// Global-memory accesses that C++ cannot spell.
#pragma once

#include "kernels/ptx/tma.cuh"

namespace warpwright::ptx {

// For data that is read once. `policy` is one of the L2 policies in policy.hpp.
WW_DEVICE uint4 load_streaming(const void* from, u64 policy) {
  uint4 value;
  asm volatile("ld.global.L1::no_allocate.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
               : "=r"(value.x), "=r"(value.y), "=r"(value.z), "=r"(value.w)
               : "l"(from), "l"(policy)
               : "memory");
  return value;
}

// An ordinary load that stays on its side of wait_for_prior_grids().
WW_DEVICE uint4 load_vector(const void* from) {
  uint4 value;
  asm volatile("ld.global.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(value.x), "=r"(value.y), "=r"(value.z), "=r"(value.w)
               : "l"(from)
               : "memory");
  return value;
}

WW_DEVICE void prefetch_into_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// Relaxed accesses meet in the L2, so other blocks see them. Each 32-bit word is atomic; nothing is ordered.
WW_DEVICE void store_relaxed(float* to, float value) {
  asm volatile("st.relaxed.gpu.global.f32 [%0], %1;" ::"l"(to), "f"(value) : "memory");
}

WW_DEVICE void store_relaxed(float* to, float2 pair) {
  asm volatile("st.relaxed.gpu.global.v2.f32 [%0], {%1, %2};" ::"l"(to), "f"(pair.x), "f"(pair.y) : "memory");
}

template <int kCount>
WW_DEVICE void load_relaxed(const float* from, float* to) {
  if constexpr (kCount == 4) {
    asm volatile("ld.relaxed.gpu.global.v4.f32 {%0, %1, %2, %3}, [%4];"
                 : "=f"(to[0]), "=f"(to[1]), "=f"(to[2]), "=f"(to[3])
                 : "l"(from)
                 : "memory");
  } else {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      asm volatile("ld.relaxed.gpu.global.f32 %0, [%1];" : "=f"(to[i]) : "l"(from + i) : "memory");
    }
  }
}

// TMA, on a plain run of bytes. Both addresses and the size are multiples of 16.
WW_DEVICE void bulk_load(u32 to, const void* from, u32 bytes, u32 barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
      "l"(from), "r"(bytes), "r"(barrier)
      : "memory");
}

WW_DEVICE void bulk_prefetch(const void* from, u32 bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes) : "memory");
}

WW_DEVICE void tma_store_with_policy(const TensorMap* map, BoxOrigin at, u32 from, u64 policy) {
  asm volatile(
      "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group.L2::cache_hint [%0, {%1, %2, %3}], [%4], %5;" ::
          "l"(map),
      "r"(at.x), "r"(at.y), "r"(at.z), "r"(from), "l"(policy)
      : "memory");
}

WW_DEVICE void prefetch(const void* address) { asm volatile("prefetch.global.L1 [%0];" ::"l"(address)); }

}  // namespace warpwright::ptx
