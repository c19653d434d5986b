// Adds up the parts of a divided K, in fp32 or int32 and in a fixed order, so that every launch gives the
// same bits.
#pragma once

#include "kernels/gemm/block.cuh"
#include "kernels/ptx/shared.cuh"
#include "kernels/ptx/tma.cuh"

namespace warpwright::gemm {

WW_DEVICE float4 group_at(const float* acc) { return {acc[0], acc[1], acc[2], acc[3]}; }

template <class B>
WW_DEVICE void add_group(float* acc, float4 more) {
  const auto add = [](float& sum, float term) {
    sum = B::kExact ? __int_as_float(__float_as_int(sum) + __float_as_int(term)) : sum + term;
  };
  add(acc[0], more.x);
  add(acc[1], more.y);
  add(acc[2], more.z);
  add(acc[3], more.w);
}

// A thread's four accumulators for one group of 8 output columns. Under swiglu, half 0 has the gates and half
// 1 the up projections.
template <class B>
WW_DEVICE float* group_of(typename B::Accumulators& acc, int out_block, int out_group, int half) {
  return B::kT.swapped ? &acc[out_block + half * B::kG.out_blocks][4 * out_group]
                       : &acc[out_block][4 * (out_group + half * B::kG.out_groups)];
}

// Within the block. Returns whether this consumer now has the sums of its rows, and goes on with them.
template <class B>
WW_DEVICE bool add_up_consumers(const B& block, ConsumerThread me, typename B::Accumulators& acc) {
  constexpr int kGroups = B::kT.cols / 8;
  constexpr int kSharers = B::kG.sharers;
  const auto for_each_group = [&](int sender, auto visit) {
    const u32 first = block.smem + B::kG.sums_offset + 16 * me.thread +
                      (sender - kSharers) * B::kG.blocks * kGroups * kGroupBytes;
#pragma unroll
    for (int i = 0; i < B::kG.blocks * kGroups; ++i)
      visit(&acc[i / kGroups][i % kGroups * 4], first + i * kGroupBytes);
  };
  const bool adds = me.consumer < kSharers;
  if constexpr (B::kT.cluster_k == 1) sync_consumers<B>();  // the last tile's have been read
  if (!adds)
    for_each_group(me.consumer,
                   [](float* group, u32 slot) { ptx::store_shared_float4(slot, group_at(group)); });
  sync_consumers<B>();
#pragma unroll
  for (int share = 1; adds && share < B::kT.consumers_k; ++share) {
    for_each_group(me.consumer + share * kSharers,
                   [](float* group, u32 slot) { add_group<B>(group, ptx::load_shared_float4(slot)); });
  }
  return adds;
}

// Through the cluster. The tile is cut into units that are dealt out to the blocks along K. Each block sends
// the others their units, then adds up and stores its own.
template <class B>
class ClusterReduction {
  static constexpr Tiling kT = B::kT;
  static constexpr Geometry kG = B::kG;

 public:
  WW_DEVICE ClusterReduction(const B& block, ConsumerThread me) : block_(block), me_(me) {}

  WW_DEVICE static int unit_of(int out_block, int out_group) {
    return out_block * (kG.units / kG.out_blocks) + out_group / kG.unit_groups;
  }

  WW_DEVICE bool owns(int unit) const { return kT.cluster_k == 1 || owner(unit) == block_.k_rank(); }

  WW_DEVICE void add_up(typename B::Accumulators& acc) const {
    const u32 barrier = block_.consumer_barrier(me_.consumer);
    u32 expected_bytes = 0;
    for_each_group(acc, [&](float* group, int unit, u32 slot) {
      if (owns(unit)) {
        expected_bytes += (kT.cluster_k - 1) * kGroupBytes;
        return;
      }
      const int to = owner(unit);
      const int rank = block_.rank % kG.multicast + to * kG.multicast;
      const int sender = block_.k_rank() - (block_.k_rank() > to);
      ptx::store_remote(ptx::map_to_rank(slot + sender * kGroupBytes, rank), group_at(group),
                        ptx::map_to_rank(barrier, rank));
    });
    if (me_.thread == 0) ptx::mbarrier_arrive_expect(barrier, expected_bytes);
    ptx::mbarrier_wait_cluster(barrier, 0);
    for_each_group(acc, [&](float* group, int unit, u32 slot) {
      if (!owns(unit)) return;
#pragma unroll
      for (int sender = 0; sender < kT.cluster_k - 1; ++sender) {
        add_group<B>(group, ptx::load_shared_float4(slot + sender * kGroupBytes));
      }
    });
  }

 private:
  WW_DEVICE int owner(int unit) const { return static_cast<u32>(unit + me_.consumer) % kT.cluster_k; }

  // Calls visit(group, unit, this thread's place in the owner's inbox for the first sender).
  template <class Visit>
  WW_DEVICE void for_each_group(typename B::Accumulators& acc, Visit visit) const {
    const u32 inbox = block_.smem + kG.inbox_offset + me_.consumer * kG.inbox_bytes + 16 * me_.thread;
#pragma unroll
    for (int block = 0; block < kG.out_blocks; ++block) {
#pragma unroll
      for (int group = 0; group < kG.out_groups; ++group) {
#pragma unroll
        for (int half = 0; half < kG.halves; ++half) {
          const int unit = unit_of(block, group);
          const int slot = (unit / kT.cluster_k * kG.unit_groups + group % kG.unit_groups) * kG.halves + half;
          visit(group_of<B>(acc, block, group, half), unit, inbox + slot * (kT.cluster_k - 1) * kGroupBytes);
        }
      }
    }
  }

  const B& block_;
  ConsumerThread me_;
};

// Through the workspace. Each consumer of each block has one slot and one flag there.
template <class B>
class WorkspaceReduction {
  static constexpr Tiling kT = B::kT;
  static constexpr Geometry kG = B::kG;

 public:
  WW_DEVICE WorkspaceReduction(const B& block, ConsumerThread me) : block_(block), me_(me) {}

  WW_DEVICE void hand_over(typename B::Accumulators& acc) const {
    for_each_group(acc, block_.worker, [](float* group, float4* stored) { __stcg(stored, group_at(group)); });
    me_.sync_warpgroup();  // the release below then covers every thread's stores
    if (me_.thread == 0) ptx::store_release(flag(block_.worker), block_.params.ticket);
  }

  WW_DEVICE void collect(typename B::Accumulators& acc, const Piece& piece) const {
    const int first = block_.worker + 1;
    const int end = first + contributors(block_.params.schedule, block_.worker, piece);
    for (int worker = first + me_.thread; worker < end; worker += kWarpgroup) {
      ptx::spin_until([&] { return ptx::load_acquire(flag(worker)) == block_.params.ticket; });
      *flag(worker) = 0;
    }
    me_.sync_warpgroup();
    constexpr int kInFlight = kG.accumulators <= 16 ? 4 : 1;
#pragma unroll kInFlight
    for (int worker = first; worker < end; ++worker) {
      for_each_group(acc, worker, [](float* group, float4* stored) { add_group<B>(group, __ldcg(stored)); });
    }
  }

 private:
  WW_DEVICE int slot(int worker) const {
    return (worker * kG.cluster + block_.rank) * kT.consumers + me_.consumer;
  }
  WW_DEVICE u64* flag(int worker) const { return block_.params.flags + slot(worker); }

  template <class Visit>
  WW_DEVICE void for_each_group(typename B::Accumulators& acc, int worker, Visit visit) const {
    constexpr int kGroups = kT.cols / 8;
    float4* stored = static_cast<float4*>(block_.params.partials) +
                     static_cast<i64>(slot(worker)) * (kG.accumulators / 4 * kWarpgroup) + me_.thread;
#pragma unroll
    for (int i = 0; i < kG.blocks * kGroups; ++i)
      visit(&acc[i / kGroups][i % kGroups * 4], stored + i * kWarpgroup);
  }

  const B& block_;
  ConsumerThread me_;
};

}  // namespace warpwright::gemm
