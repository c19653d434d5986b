// Barriers, fences, clusters and dependent launch. Shared memory is addressed by 32-bit offsets.
#pragma once

#include "kernels/ptx/types.hpp"

namespace warpwright::ptx {

WW_DEVICE u32 shared_address(const void* pointer) {
  return static_cast<u32>(__cvta_generic_to_shared(pointer));
}

// Spins until `done()`. In a test build a wait of some seconds faults, so that a wrong barrier cannot hang.
// It does so by a null store: a trap instruction makes ptxas spill in kernels that use setmaxnreg.
template <class Condition>
WW_DEVICE void spin_until(Condition done) {
#ifdef WARPWRIGHT_BOUNDED_WAITS
  if (done()) return;
  const u32 start = static_cast<u32>(clock64() >> 24);
  while (!done()) {
    if (static_cast<u32>(clock64() >> 24) - start > 512) asm volatile("st.global.u32 [%0], 0;" ::"l"(u64{0}));
  }
#else
  while (!done()) {
  }
#endif
}

WW_DEVICE u32 sm_clock() {
  u32 clocks;
  asm volatile("mov.u32 %0, %%clock;" : "=r"(clocks));
  return clocks;
}

// True in one lane of a converged warp.
WW_DEVICE bool elect_one() {
  u32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected != 0;
}

WW_DEVICE void mbarrier_init(u32 barrier, u32 arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

WW_DEVICE void fence_mbarrier_init() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

WW_DEVICE void mbarrier_arrive(u32 barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

WW_DEVICE void mbarrier_arrive_expect(u32 barrier, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
}

// Returns once the phase of that parity is over. On a new barrier, parity 1 passes at once.
WW_DEVICE void mbarrier_wait(u32 barrier, u32 parity) {
  spin_until([&] {
    u32 done;
    asm volatile(
        "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
        : "=r"(done)
        : "r"(barrier), "r"(parity)
        : "memory");
    return done != 0;
  });
}

// The same, for data that another block of the cluster wrote.
WW_DEVICE void mbarrier_wait_cluster(u32 barrier, u32 parity) {
  spin_until([&] {
    u32 done;
    asm volatile(
        "{ .reg .pred p; mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 p, [%1], %2;"
        " selp.u32 %0, 1, 0, p; }"
        : "=r"(done)
        : "r"(barrier), "r"(parity)
        : "memory");
    return done != 0;
  });
}

// The same offset in the shared memory of another block of the cluster.
WW_DEVICE u32 map_to_rank(u32 address, u32 rank) {
  u32 mapped;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(mapped) : "r"(address), "r"(rank));
  return mapped;
}

WW_DEVICE void mbarrier_arrive_remote(u32 mapped_barrier) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(mapped_barrier) : "memory");
}

// Either of those arrivals, without a branch. The address is a mapped one if `kRemote`.
template <bool kRemote>
WW_DEVICE void mbarrier_arrive_if(bool arrives, u32 barrier) {
#define WW_ARRIVE(space)                                                                                   \
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; @p mbarrier.arrive.shared::" space ".b64 _, [%0]; }" \
               :                                                                                           \
               : "r"(barrier), "r"(u32{arrives})                                                           \
               : "memory")
  if constexpr (kRemote) {
    WW_ARRIVE("cluster");
  } else {
    WW_ARRIVE("cta");
  }
#undef WW_ARRIVE
}

// Writes 16 bytes to another block, and counts them on a barrier of that block.
WW_DEVICE void store_remote(u32 mapped_address, float4 value, u32 mapped_barrier) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%1, %2, %3, %4}, [%5];" ::"r"(
          mapped_address),
      "f"(value.x), "f"(value.y), "f"(value.z), "f"(value.w), "r"(mapped_barrier)
      : "memory");
}

// Every thread of the cluster that has not exited arrives, whole warps at a time, and then waits. The relaxed
// form orders no memory.
WW_DEVICE void cluster_arrive() { asm volatile("barrier.cluster.arrive.aligned;" ::: "memory"); }
WW_DEVICE void cluster_arrive_relaxed() {
  asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
}
WW_DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }

// Among `threads` threads, in whole warps. Id 0 belongs to __syncthreads.
WW_DEVICE void named_barrier(u32 id, u32 threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

// Counts these warps among the `threads`, and goes on.
WW_DEVICE void named_barrier_arrive(u32 id, u32 threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

// Shows this thread's ordinary shared-memory writes to TMA and the tensor cores.
WW_DEVICE void fence_proxy_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

WW_DEVICE void store_release(u64* flag, u64 value) {
  asm volatile("st.release.gpu.global.u64 [%0], %1;" ::"l"(flag), "l"(value) : "memory");
}

WW_DEVICE u64 load_acquire(const u64* flag) {
  u64 value;
  asm volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(value) : "l"(flag) : "memory");
  return value;
}

// Returns when the earlier kernels of the stream have finished. Until then, global memory is out of bounds.
WW_DEVICE void wait_for_prior_grids() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

// Lets the next kernel start its set-up, once every block has said so or exited. Publishes nothing.
WW_DEVICE void launch_dependents() { asm volatile("griddepcontrol.launch_dependents;" ::: "memory"); }

// Executed by a whole warpgroup. Growing blocks until another warpgroup has shrunk.
template <int kCount>
WW_DEVICE void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}

template <int kCount>
WW_DEVICE void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}

}  // namespace warpwright::ptx
