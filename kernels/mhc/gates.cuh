// The per-token end of the projection: from the slabs' partial sums to the gates, and from the gates'
// gradients to what the backward slab kernel applies.
//
//   z[k] = alpha r h[k] + beta[k]     p = sigmoid(z) + eps     q = multiplier sigmoid(z)     logits = z
#pragma once

#include "kernels/mhc/exchange.cuh"
#include "kernels/mhc/sinkhorn.cuh"

namespace warpwright::mhc {

// Applies pre_mix to every `step`-th run of a token's columns.
template <GatesConfig kConfig>
WW_DEVICE void mix_runs(const GatesParams& params, i64 token, const Floats<kConfig.streams>& pre, int first,
                        int step) {
  constexpr int n = kConfig.streams;
  using Run = Packed<kConfig.element, 8>;
  for (int column = 8 * first; column < params.hidden; column += 8 * step) {
    Run x[n];
#pragma unroll
    for (int i = 0; i < n; ++i) x[i] = Run::at(params.x + (token * n + i) * params.hidden + column);
    mix_down(x, pre).store(params.u + token * params.hidden + column);
  }
}

// Gives a tile the bits of u that the slab kernel would have. By now all the sums are there.
template <GatesConfig kConfig>
WW_DEVICE void make_up_for_exchange(const GatesParams& params, i64 first) {
  constexpr int n = kConfig.streams;
  const i64 token = first + threadIdx.x / kTokenLanes;
  Collector<n> collector(params.exchange, params.slabs);
  float sums[n + 1] = {};
  collector.add_up(token, collector.read(token), sums);
  const Floats<n> pre = PreGates<n>(params.alpha, params.beta).from(sums, params.hidden, params.constants);
  if (token < params.tokens) mix_runs<kConfig>(params, token, pre, threadIdx.x % kTokenLanes, kTokenLanes);
}

// Block (x, 0) finishes kConfig.tokens tokens. Blocks (x, y > 0) repeat the sums and apply pre_mix to their
// share of the columns instead, which saves a launch where tokens are few and runs beside Sinkhorn's rounds.
template <GatesConfig kConfig>
WW_DEVICE void gates_forward(const GatesParams& params, Place place) {
  constexpr int n = kConfig.streams;
  constexpr int kRows = kConfig.rows;
  constexpr int kTokens = kConfig.tokens;
  constexpr int kRowTiles = ceil_div(kRows, 8);
  // Partial sums are read four floats at a time: those of h, then the squares.
  constexpr int kQuadsOfH = kRowTiles * 2 * kTokens;
  constexpr int kQuads = kQuadsOfH + ceil_div(kTokens, 4);
  constexpr int kPartialQuads = kRowTiles * 32 + 4;
  constexpr int kWays = greater(kGatesThreads / kQuads, 1);
  __shared__ Floats<4> way_sums[kWays][kQuads];
  __shared__ Floats<n> pre[kTokens];
  __shared__ Floats<n * n> logits[kTokens];

  const i64 first = i64{place.x} * kTokens;
  const int in_tile = static_cast<int>(first % kForwardTokens);
  const int count = static_cast<int>(lesser<i64>(kTokens, params.tokens - first));
  const bool mixing = place.y > 0;

  // Fetched before anything waits, so that their latency hides behind that of the partial sums.
  const bool missed = params.exchange.missed != nullptr && *params.exchange.missed != kUnwritten;
  constexpr int kTurns = ceil_div(kTokens * kRows, kGatesThreads);
  float alpha[kTurns], beta[kTurns];
#pragma unroll
  for (int turn = 0; turn < kTurns; ++turn) {
    const int row = (turn * kGatesThreads + threadIdx.x) % kRows;
    alpha[turn] = params.alpha[row_group(n, row)];
    beta[turn] = params.beta[row];
  }

  const float* tile = params.partials + first / kForwardTokens * params.slabs * kPartialQuads * 4;
  for (int item = threadIdx.x; item < kWays * kQuads; item += kGatesThreads) {
    const int quad = item % kQuads;
    const int source = quad < kQuadsOfH ? quad / (2 * kTokens) * 32 + 2 * in_tile + quad % (2 * kTokens)
                                        : kRowTiles * 32 + in_tile / 4 + quad - kQuadsOfH;
    constexpr int kInFlight = kWays > 2 ? 8 : 16;
    Floats<4> sum{};
    for (int base = item / kQuads; base < params.slabs; base += kInFlight * kWays) {
      Floats<4> terms[kInFlight] = {};
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const int slab = base + i * kWays;
        if (slab >= params.slabs) continue;
        const uint4 words = ptx::load_streaming(tile + (slab * kPartialQuads + source) * 4, ptx::kEvictFirst);
        terms[i] = {{__uint_as_float(words.x), __uint_as_float(words.y), __uint_as_float(words.z),
                     __uint_as_float(words.w)}};
      }
#pragma unroll
      for (int i = 0; i < kInFlight * 4; ++i) sum[i % 4] += terms[i / 4][i % 4];
    }
    way_sums[item / kQuads][quad] = sum;
  }
  __syncthreads();

  const auto total = [&](int index) {
    float sum = 0.0F;
#pragma unroll
    for (int way = 0; way < kWays; ++way) sum += way_sums[way][index / 4][index % 4];
    return sum;
  };
#pragma unroll
  for (int turn = 0; turn < kTurns; ++turn) {
    const int token = (turn * kGatesThreads + threadIdx.x) / kRows;
    const int row = (turn * kGatesThreads + threadIdx.x) % kRows;
    if (token >= count) break;
    const float squares = total(kQuadsOfH * 4 + in_tile % 4 + token);
    const float r = inverse_rms(squares, static_cast<float>(n) * params.hidden, params.constants);
    const float normed = r * total(partial_index(kTokens, token, row));
    const float z = fmaf(alpha[turn], normed, beta[turn]);
    if (row < n) pre[token][row] = sigmoid(z) + params.constants.pre_eps;
    if (mixing) continue;

    const i64 at = first + token;
    params.saved[at * (kRows + 1) + row] = normed;
    if (row == 0) params.saved[at * (kRows + 1) + kRows] = r;
    if (row < n) {
      params.saved_pre[at * n + row] = pre[token][row];
      if (params.pre != nullptr) params.pre[at * n + row] = pre[token][row];
    } else if (row < 2 * n) {
      params.post[at * n + row - n] = params.constants.post_multiplier * sigmoid(z);
    } else if constexpr (kConfig.sinkhorn) {
      logits[token][row - 2 * n] = z;
    } else {
      params.matrix[at * n * n + row - 2 * n] = z;
    }
  }
  __syncthreads();

  if constexpr (kConfig.sinkhorn && n <= 4 && kTokens == kForwardTokens) {
    if (missed) make_up_for_exchange<kConfig>(params, first);
  }
  if (mixing) {
    constexpr int kThreadsPerToken = kGatesThreads / kTokens;
    const int token = threadIdx.x / kThreadsPerToken;
    if (token >= count) return;
    mix_runs<kConfig>(params, first + token, pre[token],
                      (place.y - 1) * kThreadsPerToken + threadIdx.x % kThreadsPerToken,
                      kThreadsPerToken * (place.height - 1));
  } else if constexpr (kConfig.sinkhorn) {
    if (threadIdx.x >= count) return;
    Floats<n * n> m = logits[threadIdx.x];
    Sinkhorn<n>::forward(m, params.constants);
    m.store(params.matrix + (first + threadIdx.x) * n * n);
  }
}

// A thread for each token, in blocks of one warp.
//
//   dh[k] = alpha r dz[k]     kappa = -(r^2 / K) sum over k of dh[k] h[k]
template <GatesConfig kConfig>
WW_DEVICE void gates_backward(const GatesBackwardParams& params, Place place) {
  constexpr int n = kConfig.streams;
  constexpr int kRows = kConfig.rows;
  constexpr int kGroups = kRows > n ? 3 : 1;
  // Threads past the end repeat the last token, so that the warp stays whole, and then count for nothing.
  const i64 own = i64{place.x} * kWarpTokens + threadIdx.x;
  const bool real = own < params.tokens;
  const i64 token = real ? own : params.tokens - 1;
  const float* saved = params.saved + token * (kRows + 1);
  const auto z = [&](int row) { return fmaf(params.alpha[row_group(n, row)], saved[row], params.beta[row]); };

  float d_z[round_up(kRows, 8)] = {};
#pragma unroll
  for (int row = 0; row < lesser(kRows, 2 * n); ++row) {
    const float slope = sigmoid(z(row)) * sigmoid(-z(row));
    if (row < n) {
      d_z[row] = params.d_pre[token * n + row] * slope;
    } else {
      d_z[row] = params.d_post[token * n + row - n] * params.constants.post_multiplier * slope;
    }
  }
  const bool mixed = params.post != nullptr;
  const RecordLayout layout{kRows, mixed ? n : 0};
  float* record = params.records + own * layout.floats();
  if constexpr (kGroups == 3) {
    auto gradient = Floats<n * n>::at(params.d_matrix + token * n * n);
    Floats<n * n> logits;
#pragma unroll
    for (int k = 0; k < n * n; ++k) logits[k] = z(2 * n + k);
    if (n <= 4 && mixed) {
      const auto mix = PostMix<n>::at(params.post, params.res, token);
      const auto pre = Floats<n>::at(params.pre + token * n);
      (real ? mix.res : Floats<n * n>{}).store(record + layout.res());
      (real ? mix.post : Floats<n>{}).store(record + layout.post());
      (real ? pre : Floats<n>{}).store(record + layout.pre());
    }
    if constexpr (kConfig.sinkhorn) Sinkhorn<n>::backward(logits, gradient, params.constants);
#pragma unroll
    for (int k = 0; k < n * n; ++k) d_z[2 * n + k] = gradient[k];
  }
  // Makes the compiler read `saved` again instead of holding it in registers through the rounds.
  __syncwarp();

  const float r = real ? saved[kRows] : 0.0F;
  float sums[round_up(kRows + 3, 32)] = {};
  Floats<round_up(kRows, 8)> d_h{};
  float largest = 0.0F;
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    sums[row] = real ? d_z[row] : 0.0F;
    sums[kRows + row_group(n, row)] += real ? d_z[row] * saved[row] : 0.0F;
    d_h[row] = ptx::round_to_tf32(params.alpha[row_group(n, row)] * r * sums[row]);
    largest = fmaxf(largest, fabsf(d_h[row]));
  }
  float dot = 0.0F;
#pragma unroll
  for (int group = 0; group < kGroups; ++group) dot = fmaf(params.alpha[group], sums[kRows + group], dot);
  const PowerOfTwo scale(largest);
  d_h.store(record);
  const float kappa = -r * r * dot * ptx::reciprocal(static_cast<float>(n) * params.hidden);
  Floats<4>{{scale.value, scale.inverse, kappa, 0.0F}}.store(record + layout.scales());

#pragma unroll
  for (int base = 0; base < kRows + 3; base += 32) {
    fold_lanes<32>(sums + base, 16);
    fold_lanes<16>(sums + base, 8);
    fold_lanes<8>(sums + base, 4);
    fold_lanes<4>(sums + base, 2);
    fold_lanes<2>(sums + base, 1);
    const int index = base + threadIdx.x;
    if (index < kRows + 3) params.sums[i64{place.x} * (kRows + 3) + index] = sums[base];
  }
}

}  // namespace warpwright::mhc
