// A router's softmax and top k, with a warp for each token.
#pragma once

#include "kernels/moe/params.hpp"
#include "kernels/norm/rms.cuh"
#include "kernels/ptx/sync.cuh"

namespace warpwright::moe {

// A key holds a logit above its expert's complement, so keys differ, and the largest is the one to choose.
// None is 0.
template <Element kType>
WW_DEVICE u32 key_of(u16 logit, int expert) {
  const u32 bits = ptx::canonical_pair<kType>(logit) & 0xFFFF;
  return (bits ^ (bits < 0x8000 ? 0x8000 : 0xFFFF)) << 16 | (0xFFFF - expert);
}

template <Element kType>
WW_DEVICE float logit_in(u32 key) {
  const u32 ordered = key >> 16;
  return ptx::widen<kType>(ordered ^ (ordered < 0x8000 ? 0xFFFF : 0x8000));
}

// By one warp.
template <Element kType, int kForEachLane>
WW_DEVICE void choose_for(const ChooseParams& params, i64 token) {
  const int lane = threadIdx.x % 32;
  const u16* logits = static_cast<const u16*>(params.logits) + token * params.row_stride;
  u32 keys[kForEachLane];
#pragma unroll
  for (int i = 0; i < kForEachLane; ++i) keys[i] = logits[lesser(32 * i + lane, params.experts - 1)];
#pragma unroll
  for (int i = 0; i < kForEachLane; ++i)
    keys[i] = 32 * i + lane < params.experts ? key_of<kType>(keys[i], 32 * i + lane) : 0;

  u32 own = 0;  // lane j keeps the j-th largest
  u32 bound = ~0U;
#pragma unroll 1
  for (int j = 0; j < params.top; ++j) {
    u32 best = 0;
#pragma unroll
    for (const u32 key : keys) best = greater(best, key <= bound ? key : 0);
    best = __reduce_max_sync(~0U, best);
    if (lane == j) own = best;
    bound = best - 1;
  }

  if (lane < params.top) params.chosen[token * params.top + lane] = 0xFFFF - (own & 0xFFFF);
  if (params.shares == nullptr) return;

  const float largest = logit_in<kType>(__shfl_sync(~0U, own, 0));
  const auto power = [&](u32 key) { return key == 0 ? 0 : expf(logit_in<kType>(key) - largest); };
  float sum = 0;
  if (params.renormalize) {
    sum = power(own);
  } else {
#pragma unroll
    for (const u32 key : keys) sum += power(key);
  }
  const float share = __fdividef(power(own), norm::warp_sum(sum));
  if (lane < params.top) params.shares[token * params.top + lane] = share;
}

template <Element kType>
WW_DEVICE void choose(const ChooseParams& params) {
  const u32 warps = blockDim.x / 32;
  ptx::launch_dependents();
  ptx::wait_for_prior_grids();
  for (u32 token = blockIdx.x * warps + threadIdx.x / 32; token < params.tokens; token += gridDim.x * warps) {
    if (params.experts <= kFewExperts) {
      choose_for<kType, kFewExperts / 32>(params, token);
    } else {
      choose_for<kType, kMostRouted / 32>(params, token);
    }
  }
}

}  // namespace warpwright::moe
