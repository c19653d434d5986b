// How the blocks of a group add up their shares of what the pre gates need: n sums of h and the sum of
// squares, for each token.
//
// Every word is its own flag. An earlier kernel fills the buffers with a NaN that arithmetic never yields,
// and a reader polls until none is left, so neither side needs a fence. Nothing ensures that a group's blocks
// run at the same time, so a reader may give up, and its caller must then do without.
#pragma once

#include "kernels/mhc/formulas.cuh"
#include "kernels/ptx/global.cuh"
#include "kernels/ptx/sync.cuh"

namespace warpwright::mhc {

constexpr int kTokenLanes = 16;  // that work on one token

// Read afresh, or all that follows from it would be held in registers throughout a loop.
WW_DEVICE u32 own_thread() {
  u32 thread;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
  return thread;
}

// Each of a token's lanes reads from every sixteenth slab.
template <int n>
class Collector {
  static constexpr int kWords = n + 1;
  static constexpr int kHeld = 2;
  static constexpr u32 kPatience = 1 << 23;  // clocks: enough for another group to finish and make room

 public:
  struct Words {
    float at[kHeld][kWords];
  };

  WW_DEVICE Collector(const Exchange& exchange, int slabs) : exchange_(exchange), slabs_(slabs) {}

  // Starts the reads that `add_up` needs. While the memory is saturated they take most of a tile's time.
  WW_DEVICE Words read(u32 token, u32 first = 0) const {
    Words words{};
#pragma unroll
    for (int k = 0; k < kHeld; ++k) {
      const u32 slab = first + k * kTokenLanes + own_thread() % kTokenLanes;
      if (slab >= slabs_) continue;
      const u64 entry = u64{token} * slabs_ + slab;
      ptx::load_relaxed<n>(exchange_.sums + entry * n, words.at[k]);
      ptx::load_relaxed<1>(exchange_.squares + entry, words.at[k] + n);
    }
    return words;
  }

  // Adds this lane's slabs to `sums`, in rising order. False if the warp gave up, as it then does at once
  // until some token's sums are all there.
  WW_DEVICE bool add_up(u32 token, Words words, float (&sums)[kWords]) {
    for (u32 first = 0;; words = read(token, first)) {
      // The whole warp polls together: lanes that left one by one would stay apart, at twice the cost.
      for (const u32 start = clock(); !__all_sync(kAllLanes, have_arrived(words));
           words = read(token, first)) {
        if (__all_sync(kAllLanes, static_cast<u32>(clock()) - start < patience_)) continue;
        patience_ = 0;
        return false;
      }
#pragma unroll
      for (int k = 0; k < kHeld * kWords; ++k) sums[k % kWords] += words.at[k / kWords][k % kWords];
      first += kHeld * kTokenLanes;
      if (first >= slabs_) break;
    }
    patience_ = kPatience;
    return true;
  }

 private:
  static WW_DEVICE bool have_arrived(const Words& words) {
    u32 highest = 0;
#pragma unroll
    for (int k = 0; k < kHeld * kWords; ++k)
      highest = greater(highest, __float_as_uint(words.at[k / kWords][k % kWords]));
    return highest != kUnwritten;
  }

  const Exchange& exchange_;
  u32 slabs_;
  u32 patience_ = kPatience;
};

// The pre gates, from what a token's lanes have added up. Every block gets the same bits.
template <int n>
class PreGates {
  static constexpr int kLanesPerGate = kTokenLanes / n;

 public:
  WW_DEVICE PreGates(const float* alpha, const float* beta)
      : alpha_(alpha[0]), beta_(beta[threadIdx.x % kTokenLanes / kLanesPerGate]) {}

  WW_DEVICE Floats<n> from(float (&sums)[n + 1], int hidden, const Constants& constants) const {
    const float r = inverse_rms(lane_sum<kTokenLanes>(sums[n]), static_cast<float>(n) * hidden, constants);
    // Each gate is finished by a few lanes, and then handed round.
    fold_lanes<n>(sums, kTokenLanes / 2);
    if constexpr (n == 4) fold_lanes<2>(sums, kTokenLanes / 4);
    const float gate = sigmoid(fmaf(alpha_, r * lane_sum<kLanesPerGate>(sums[0]), beta_)) + constants.pre_eps;
    Floats<n> pre;
#pragma unroll
    for (int i = 0; i < n; ++i) pre[i] = __shfl_sync(kAllLanes, gate, i * kLanesPerGate, kTokenLanes);
    return pre;
  }

 private:
  float alpha_, beta_;
};

WW_DEVICE void clear_exchange(const Exchange& exchange, Place place) {
  const i64 step = 4 * place.width * kClearingThreads;
  for (i64 word = 4 * (place.x * kClearingThreads + threadIdx.x); word < exchange.words; word += step)
    *reinterpret_cast<uint4*>(exchange.sums + word) = {kUnwritten, kUnwritten, kUnwritten, kUnwritten};
}

}  // namespace warpwright::mhc
