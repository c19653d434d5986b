// The formulas that several kernels share, so that fused and separate calls round alike.
#pragma once

#include "kernels/mhc/params.hpp"
#include "kernels/mhc/vectors.cuh"
#include "kernels/ptx/mma.cuh"

namespace warpwright::mhc {

WW_DEVICE float sigmoid(float z) { return ptx::reciprocal(1.0F + __expf(-z)); }

WW_DEVICE float inverse_rms(float squares, float width, const Constants& constants) {
  return rsqrtf(fmaf(squares, ptx::reciprocal(width), constants.norm_eps));
}

// Which of the three alphas scales a row of W.
WW_SHARED int row_group(int streams, int row) { return lesser(row / streams, 2); }

// u = sum over i of p[i] X[i]
template <Element kType, int kStreams, int kCount>
WW_DEVICE Packed<kType, kCount> mix_down(const Packed<kType, kCount> (&x)[kStreams],
                                         const Floats<kStreams>& pre) {
  return Packed<kType, kCount>::from([&](int c) {
    float sum = pre[0] * x[0][c];
#pragma unroll
    for (int i = 1; i < kStreams; ++i) sum = fmaf(pre[i], x[i][c], sum);
    return sum;
  });
}

// One token's post_mix, a column at a time. `y` includes the bias.
template <int kStreams>
struct PostMix {
  Floats<kStreams> post;
  Floats<kStreams * kStreams> res;

  static WW_DEVICE PostMix at(const float* posts, const float* matrices, i64 token) {
    return {Floats<kStreams>::at(posts + token * kStreams),
            Floats<kStreams * kStreams>::at(matrices + token * kStreams * kStreams)};
  }

  // X'[j] = q[j] y + sum over i of R[i, j] X[i]
  template <class Streams>
  WW_DEVICE float forward(const Streams& x, float y, int j, int column) const {
    float sum = post[j] * y;
#pragma unroll
    for (int i = 0; i < kStreams; ++i) sum = fmaf(res[i * kStreams + j], x[i][column], sum);
    return sum;
  }

  // Given G = dX', finds dX and dy for some columns, and adds their share of dR and then dq to `sums`.
  template <Element kType, int kCount, class Gradient>
  WW_DEVICE void backward(const Gradient& g, const Packed<kType, kCount> (&x)[kStreams],
                          const float (&y)[kCount], Packed<kType, kCount> (&d_x)[kStreams],
                          Packed<kType, kCount>& d_y, float* sums) const {
    const auto weighted = [&](const float* weights) {
      return Packed<kType, kCount>::from([&](int c) {
        float sum = weights[0] * g[0][c];
#pragma unroll
        for (int j = 1; j < kStreams; ++j) sum = fmaf(weights[j], g[j][c], sum);
        return sum;
      });
    };
    d_y = weighted(post.values);
#pragma unroll
    for (int i = 0; i < kStreams; ++i) d_x[i] = weighted(res.values + i * kStreams);
#pragma unroll
    for (int c = 0; c < kCount; ++c) {
#pragma unroll
      for (int i = 0; i <= kStreams; ++i) {
        const float input = i < kStreams ? x[i % kStreams][c] : y[c];
#pragma unroll
        for (int j = 0; j < kStreams; ++j)
          sums[i * kStreams + j] = fmaf(input, g[j][c], sums[i * kStreams + j]);
      }
    }
  }
};

}  // namespace warpwright::mhc
