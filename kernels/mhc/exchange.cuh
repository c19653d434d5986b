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

  // Waits for a token's sums and gives its pre gates. Every block adds in the same order and gets the same
  // bits. `meanwhile` runs once the first reads are under way, so that its own, slower ones do not hold them
  // up.
  template <class Function>
  WW_DEVICE Floats<n> collect(int token, Function meanwhile) const {
    float sums[n + 1] = {};
    for (u32 first = 0; first < gridDim.x; first += kHeld * kLanes) {
      float words[kHeld][n + 1];
      read(token, first, words);
      if (first == 0) meanwhile();
      // The whole warp polls together: lanes that left the loop one by one would stay apart, at twice the
      // cost.
      ptx::spin_until([&] {
        if (__all_sync(kAllLanes, arrived(words))) return true;
        read(token, first, words);
        return false;
      });
#pragma unroll
      for (int k = 0; k < kHeld * (n + 1); ++k) sums[k % (n + 1)] += words[k / (n + 1)][k % (n + 1)];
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

  WW_DEVICE void read(int token, u32 first, float (&words)[kHeld][n + 1]) const {
#pragma unroll
    for (int k = 0; k < kHeld; ++k) {
      const u32 slab = first + k * kLanes + threadIdx.x % kLanes;
#pragma unroll
      for (int i = 0; i <= n; ++i) words[k][i] = 0.0F;
      if (slab >= gridDim.x) continue;
      const u64 entry = u64{static_cast<u32>(token)} * gridDim.x + slab;
      ptx::load_relaxed<n>(params_.shared_h + entry * n, words[k]);
      ptx::load_relaxed<1>(params_.shared_squares + entry, words[k] + n);
    }
  }

  static WW_DEVICE bool arrived(const float (&words)[kHeld][n + 1]) {
    u32 highest = 0;
#pragma unroll
    for (int k = 0; k < kHeld * (n + 1); ++k)
      highest = greater(highest, __float_as_uint(words[k / (n + 1)][k % (n + 1)]));
    return highest != kUnwritten;
  }

  const SlabForwardParams& params_;
  float alpha_;
  float beta_;
};

}  // namespace warpwright::mhc
