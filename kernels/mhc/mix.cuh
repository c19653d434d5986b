// pre_mix, post_mix and expand, which only move streams. In a forward kernel a thread takes eight columns of
// one token. The backward kernels that sum over columns give each token a block.
#pragma once

#include "kernels/mhc/formulas.cuh"
#include "kernels/ptx/global.cuh"

namespace warpwright::mhc {

// Some columns of one token.
template <MixConfig kConfig, int kCount = 8>
struct Columns {
  using Run = Packed<kConfig.element, kCount>;
  using Streams = Run[kConfig.streams];

  const MixParams& params;
  i64 token;
  int first;

  static WW_DEVICE Columns of_thread(const MixParams& params, Place place) {
    const u32 run = place.x % params.blocks_per_token * blockDim.x + threadIdx.x;
    return {params, place.x / params.blocks_per_token, static_cast<int>(run * kCount)};
  }
  static WW_DEVICE Columns first_of_block(const MixParams& params, Place place) {
    return {params, place.x, static_cast<int>(threadIdx.x * kCount)};
  }
  WW_DEVICE bool exist() const { return first < params.hidden; }
  WW_DEVICE void advance() { first += blockDim.x * kCount; }

  WW_DEVICE i64 offset(i64 row) const { return row * params.hidden + first; }
  WW_DEVICE Run load(const u16* from) const {
    if constexpr (kCount == 8) {
      const uint4 words = ptx::load_streaming(from, params.load_policy);
      return {{words.x, words.y, words.z, words.w}};
    } else {
      return Run::at(from);
    }
  }
  WW_DEVICE Run load_row(const u16* rows) const { return load(rows + offset(token)); }
  WW_DEVICE void load_streams(const u16* streams, Streams& to) const {
#pragma unroll
    for (int i = 0; i < kConfig.streams; ++i) to[i] = load(streams + offset(token * kConfig.streams + i));
  }
  WW_DEVICE void store_row(const Run& run) const { run.store(params.row_out + offset(token)); }
  WW_DEVICE void store_stream(int i, const Run& run) const {
    run.store(params.streams_out + offset(token * kConfig.streams + i));
  }

  // y plus its bias.
  WW_DEVICE void load_sublayer(float (&to)[kCount]) const {
    const Run y = load_row(params.y);
    const auto bias = params.bias != nullptr ? Floats<kCount>::at(params.bias + first) : Floats<kCount>{};
#pragma unroll
    for (int c = 0; c < kCount; ++c) to[c] = y[c] + bias[c];
  }
};

// Thread i gets the block's sum of values[i]. kCount is a multiple of 4.
template <int kCount>
WW_DEVICE float block_sums(float (&values)[kCount]) {
  __shared__ float warp_sums[kMostMixThreads / 32][kCount];
  fold_lanes<kCount>(values, 16);
  fold_lanes<kCount / 2>(values, 8);
#pragma unroll
  for (int i = 0; i < kCount / 4; ++i) {
    const float sum = lane_sum<8>(values[i]);
    if (threadIdx.x % 8 == 0) warp_sums[threadIdx.x / 32][threadIdx.x % 32 / 8 * (kCount / 4) + i] = sum;
  }
  __syncthreads();
  float total = 0.0F;
  if (threadIdx.x < kCount) {
    for (u32 warp = 0; warp < blockDim.x / 32; ++warp) total += warp_sums[warp][threadIdx.x];
  }
  return total;
}

template <MixConfig kConfig>
WW_DEVICE void pre_mix_forward(const MixParams& params, Place place) {
  constexpr int n = kConfig.streams;
  const auto columns = Columns<kConfig>::of_thread(params, place);
  if (!columns.exist()) return;
  typename Columns<kConfig>::Streams x;
  columns.load_streams(params.x, x);
  columns.store_row(mix_down(x, Floats<n>::at(params.pre + columns.token * n)));
}

// dp[i] = du . X[i], and dX[i] = p[i] du, on top of d_streams if the config says so.
template <MixConfig kConfig>
WW_DEVICE void pre_mix_backward(const MixParams& params, Place place) {
  constexpr int n = kConfig.streams;
  using Run = typename Columns<kConfig>::Run;
  auto columns = Columns<kConfig>::first_of_block(params, place);
  Floats<n> pre{};
  if constexpr (kConfig.gradient != StreamGradient::skip) pre = Floats<n>::at(params.pre + columns.token * n);

  float sums[round_up(n, 4)] = {};
  for (; columns.exist(); columns.advance()) {
    Run x[n];
    Run given[n] = {};
    columns.load_streams(params.x, x);
    const Run d_u = columns.load_row(params.y);
    if constexpr (kConfig.gradient == StreamGradient::add) columns.load_streams(params.d_streams, given);
#pragma unroll
    for (int i = 0; i < n; ++i) {
      if constexpr (kConfig.gradient != StreamGradient::skip) {
        columns.store_stream(i, Run::from([&](int c) { return fmaf(pre[i], d_u[c], given[i][c]); }));
      }
#pragma unroll
      for (int c = 0; c < 8; ++c) sums[i] = fmaf(d_u[c], x[i][c], sums[i]);
    }
  }
  const float total = block_sums(sums);
  if (threadIdx.x < n) params.d_pre[columns.token * n + threadIdx.x] = total;
}

template <MixConfig kConfig>
WW_DEVICE void post_mix_forward(const MixParams& params, Place place) {
  constexpr int n = kConfig.streams;
  using Run = typename Columns<kConfig>::Run;
  const auto columns = Columns<kConfig>::of_thread(params, place);
  if (!columns.exist()) return;
  Run x[n];
  float y[8];
  columns.load_streams(params.x, x);
  const auto mix = PostMix<n>::at(params.post, params.res, columns.token);
  columns.load_sublayer(y);
#pragma unroll
  for (int j = 0; j < n; ++j)
    columns.store_stream(j, Run::from([&](int c) { return mix.forward(x, y[c], j, c); }));
}

// Needs at least n (n + 1) threads.
template <MixConfig kConfig>
WW_DEVICE void post_mix_backward(const MixParams& params, Place place) {
  constexpr int n = kConfig.streams;
  constexpr int kCount = n > 4 ? 2 : 8;  // with eight streams the coefficients and sums fill the registers
  using Run = typename Columns<kConfig, kCount>::Run;
  auto columns = Columns<kConfig, kCount>::first_of_block(params, place);
  const auto mix = PostMix<n>::at(params.post, params.res, columns.token);

  float sums[round_up(n * n + n, 4)] = {};
  for (; columns.exist(); columns.advance()) {
    Run x[n], g[n], d_x[n], d_y;
    float y[kCount];
    columns.load_streams(params.d_streams, g);
    columns.load_streams(params.x, x);
    columns.load_sublayer(y);
    mix.backward(g, x, y, d_x, d_y, sums);
    columns.store_row(d_y);
#pragma unroll
    for (int i = 0; i < n; ++i) columns.store_stream(i, d_x[i]);
  }
  const float total = block_sums(sums);
  if (threadIdx.x < n * n) {
    params.d_res[columns.token * n * n + threadIdx.x] = total;
  } else if (threadIdx.x < n * n + n) {
    params.d_post[columns.token * n + threadIdx.x - n * n] = total;
  }
}

template <MixConfig kConfig>
WW_DEVICE void expand_forward(const MixParams& params, Place place) {
  const auto columns = Columns<kConfig>::of_thread(params, place);
  if (!columns.exist()) return;
  const auto embedding = columns.load_row(params.y);
#pragma unroll
  for (int i = 0; i < kConfig.streams; ++i) columns.store_stream(i, embedding);
}

template <MixConfig kConfig>
WW_DEVICE void expand_backward(const MixParams& params, Place place) {
  const auto columns = Columns<kConfig>::of_thread(params, place);
  if (!columns.exist()) return;
  typename Columns<kConfig>::Streams g;
  columns.load_streams(params.d_streams, g);
  Floats<kConfig.streams> ones;
#pragma unroll
  for (int i = 0; i < kConfig.streams; ++i) ones[i] = 1.0F;
  columns.store_row(mix_down(g, ones));
}

}  // namespace warpwright::mhc
