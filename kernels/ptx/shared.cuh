// Words of shared memory, and their way there from global memory without a register.
#pragma once

#include "kernels/ptx/types.hpp"

namespace warpwright::ptx {

WW_DEVICE int load_shared_int(u32 address) {
  int value;
  asm volatile("ld.shared.s32 %0, [%1];" : "=r"(value) : "r"(address) : "memory");
  return value;
}

WW_DEVICE u32 load_shared_u16(u32 address) {
  u32 value;
  asm volatile("ld.shared.u16 %0, [%1];" : "=r"(value) : "r"(address) : "memory");
  return value;
}

WW_DEVICE uint4 load_shared_vector(u32 address) {
  uint4 value;
  asm volatile("ld.shared.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(value.x), "=r"(value.y), "=r"(value.z), "=r"(value.w)
               : "r"(address)
               : "memory");
  return value;
}

WW_DEVICE float load_shared_float(u32 address) { return __int_as_float(load_shared_int(address)); }

WW_DEVICE float2 load_shared_float2(u32 address) {
  float2 value;
  asm volatile("ld.shared.v2.f32 {%0, %1}, [%2];" : "=f"(value.x), "=f"(value.y) : "r"(address) : "memory");
  return value;
}

WW_DEVICE void store_shared_int(u32 address, int value) {
  asm volatile("st.shared.s32 [%0], %1;" ::"r"(address), "r"(value) : "memory");
}

WW_DEVICE void store_shared_vector(u32 address, uint4 value) {
  asm volatile("st.shared.v4.u32 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(value.x), "r"(value.y),
               "r"(value.z), "r"(value.w)
               : "memory");
}

WW_DEVICE void store_shared_float4(u32 address, float4 value) {
  store_shared_vector(address, {__float_as_uint(value.x), __float_as_uint(value.y), __float_as_uint(value.z),
                                __float_as_uint(value.w)});
}

WW_DEVICE void copy_word(u32 to, const void* from) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(to), "l"(from) : "memory");
}

// Up to four, and zeros for the rest. Both addresses are multiples of 16.
WW_DEVICE void copy_words(u32 to, const void* from, int count) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(4 * count)
               : "memory");
}

// Until this thread's copies have landed.
WW_DEVICE void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Closes a group of this thread's copies, which may be empty.
WW_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Until all but its newest kPending groups have landed.
template <int kPending>
WW_DEVICE void wait_for_copy_groups() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// Counts as one of the barrier's arrivals, once they have.
WW_DEVICE void arrive_after_copies(u32 barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(barrier) : "memory");
}

}  // namespace warpwright::ptx
