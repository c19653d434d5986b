// How the blocks of a group tell each other their share of what the pre gates need: n sums of h and the sum
// of squares, for each token.
//
// Every word is its own flag. The host fills the buffers with a NaN that arithmetic never yields, and a
// reader polls until none is left, so neither side needs a fence. The launch must be cooperative.
#pragma once

#include "kernels/mhc/formulas.cuh"
#include "kernels/ptx/global.cuh"
#include "kernels/ptx/sync.cuh"

namespace warpwright::mhc {

// `sums` are four of a tile's partial sums, from `index` on, and must be the results of additions.
template <int n>
WW_DEVICE void publish_sums(const SlabForwardParams& params, int tile, int index, int first_square,
                            const Floats<4>& sums) {
  const auto entry = [&](int token) { return (i64{tile} * kForwardTokens + token) * gridDim.x + blockIdx.x; };
  if (index >= first_square) {
#pragma unroll
    for (int k = 0; k < 4; ++k)
      ptx::store_relaxed(params.shared_squares + entry(index - first_square + k), sums[k]);
  } else if (const int row = index % 16 / 2; index < 128 && row < n) {
    // Two rows of two tokens: see partial_index.
#pragma unroll
    for (int k = 0; k < 2; ++k) {
      ptx::store_relaxed(params.shared_h + entry(index / 16 * 2 + k) * n + row,
                         {sums[2 * k], sums[2 * k + 1]});
    }
  }
}

// Sixteen lanes read for one token, each from every sixteenth slab.
template <int n>
class GateCollector {
 public:
  explicit WW_DEVICE GateCollector(const SlabForwardParams& params)
      : params_(params), alpha_(params.alpha[0]), beta_(params.beta[threadIdx.x % kLanes / kLanesPerGate]) {}

  // Starts the reads without waiting for them, so that other work can cover the trip to the L2.
  WW_DEVICE void request(i64 token) {
#pragma unroll
    for (int k = 0; k < kHeld; ++k) read(token, k, held_[k]);
  }

  // The pre gates of the token last requested. Every block adds in the same order and gets the same bits.
  WW_DEVICE Floats<n> collect(i64 token) {
    float sums[n + 1] = {};
    const auto add = [&](int k, float (&words)[n + 1]) {
      ptx::spin_until([&] {
        if (arrived(words)) return true;
        read(token, k, words);
        return false;
      });
#pragma unroll
      for (int i = 0; i <= n; ++i) sums[i] += words[i];
    };
#pragma unroll
    for (int k = 0; k < kHeld; ++k) add(k, held_[k]);
#pragma unroll 1
    for (int k = kHeld; k * kLanes < gridDim.x; ++k) {
      read(token, k, held_[0]);
      add(k, held_[0]);
    }

    const float width = static_cast<float>(n) * params_.in.columns;
    const float r = inverse_rms(lane_sum<kLanes>(sums[n]), width, params_.constants);
    // Each gate is finished by a few lanes, and then handed round.
    fold_lanes<n>(sums, kLanes / 2);
    if constexpr (n == 4) fold_lanes<2>(sums, kLanes / 4);
    const float gate =
        sigmoid(fmaf(alpha_, r * lane_sum<kLanesPerGate>(sums[0]), beta_)) + params_.constants.pre_eps;
    Floats<n> pre;
#pragma unroll
    for (int i = 0; i < n; ++i) pre[i] = __shfl_sync(kAllLanes, gate, i * kLanesPerGate, kLanes);
    return pre;
  }

 private:
  static constexpr int kLanes = 16;
  static constexpr int kLanesPerGate = kLanes / n;
  static constexpr int kHeld = 2;
  static constexpr u32 kUnwritten = 0xffffffff;

  WW_DEVICE void read(i64 token, int k, float (&words)[n + 1]) const {
    const u32 slab = k * kLanes + threadIdx.x % kLanes;
#pragma unroll
    for (int i = 0; i <= n; ++i) words[i] = 0.0F;
    if (slab >= gridDim.x) return;
    const i64 entry = token * gridDim.x + slab;
    ptx::load_relaxed<n>(params_.shared_h + entry * n, words);
    ptx::load_relaxed<1>(params_.shared_squares + entry, words + n);
  }

  static WW_DEVICE bool arrived(const float (&words)[n + 1]) {
    u32 highest = 0;
#pragma unroll
    for (int i = 0; i <= n; ++i) highest = greater(highest, __float_as_uint(words[i]));
    return highest != kUnwritten;
  }

  const SlabForwardParams& params_;
  float alpha_;
  float beta_;
  float held_[kHeld][n + 1];
};

}  // namespace warpwright::mhc
