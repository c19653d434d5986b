// Sinkhorn's rounds on one n x n matrix, all in one thread. The rounds depend on each other, so latency is
// the whole cost, and sharing a matrix among lanes would put shuffles on that path.
#pragma once

#include "kernels/mhc/formulas.cuh"

namespace warpwright::mhc {

template <int n>
struct Sinkhorn {
  using Matrix = Floats<n * n>;

  // Backward remembers the denominators of this many rounds, and runs forward again for earlier ones.
  static constexpr int kRemembered = 96 / n;

  // Element k of a row or of a column.
  template <bool kColumn>
  static WW_SHARED int index(int line, int k) {
    return kColumn ? k * n + line : line * n + k;
  }

  static WW_DEVICE void softmax_rows(Matrix& m) {
#pragma unroll
    for (int i = 0; i < n; ++i) {
      float largest = m[i * n];
#pragma unroll
      for (int j = 1; j < n; ++j) largest = fmaxf(largest, m[i * n + j]);
#pragma unroll
      for (int j = 0; j < n; ++j) m[i * n + j] = __expf(m[i * n + j] - largest);
    }
    normalise<false>(m, 0.0F);
  }

  // The floor keeps a column of underflowed entries from dividing by zero when eps is 0.
  static WW_DEVICE void lift(Matrix& m, float eps) {
    constexpr float kFloor = 1e-30F;
#pragma unroll
    for (int k = 0; k < n * n; ++k) m[k] += fmaxf(eps, kFloor);
  }

  // Gives the denominators.
  template <bool kColumns>
  static WW_DEVICE Floats<n> normalise(Matrix& m, float eps) {
    Floats<n> denominators;
#pragma unroll
    for (int line = 0; line < n; ++line) {
      float halves[2] = {eps + m[index<kColumns>(line, 0)], m[index<kColumns>(line, 1)]};
#pragma unroll
      for (int k = 2; k < n; ++k) halves[k % 2] += m[index<kColumns>(line, k)];
      denominators[line] = halves[0] + halves[1];
      const float inverse = ptx::reciprocal(denominators[line]);
#pragma unroll
      for (int k = 0; k < n; ++k) m[index<kColumns>(line, k)] *= inverse;
    }
    return denominators;
  }

  // Takes a step's output and that output's gradient back to its input and that input's gradient.
  template <bool kColumns>
  static WW_DEVICE void undo(Matrix& m, Matrix& gradient, const Floats<n>& denominators) {
#pragma unroll
    for (int line = 0; line < n; ++line) {
      const float inverse = ptx::reciprocal(denominators[line]);
      float dot = 0.0F;
#pragma unroll
      for (int k = 0; k < n; ++k)
        dot = fmaf(gradient[index<kColumns>(line, k)], m[index<kColumns>(line, k)], dot);
#pragma unroll
      for (int k = 0; k < n; ++k) {
        const int at = index<kColumns>(line, k);
        gradient[at] = (gradient[at] - dot) * inverse;
        m[at] *= denominators[line];
      }
    }
  }

  // From the logits to R. The softmax is the first round's row step.
  static WW_DEVICE void forward(Matrix& m, const Constants& constants) {
    softmax_rows(m);
    lift(m, constants.sinkhorn_eps);
    normalise<true>(m, constants.sinkhorn_eps);
#pragma unroll 1
    for (int round = 1; round < constants.iterations; ++round) {
      normalise<false>(m, constants.sinkhorn_eps);
      normalise<true>(m, constants.sinkhorn_eps);
    }
  }

  // From dR to the logits' gradient, through the rounds as computed. For blocks of one warp. Spoils `m`,
  // which arrives holding the logits.
  static WW_DEVICE void backward(Matrix& m, Matrix& gradient, const Constants& constants) {
    // The softmax's rows, then two sets of denominators for each remembered round.
    __shared__ Floats<n> memory[n + 2 * kRemembered][kWarpTokens];
    const auto history = [&](int round, bool columns) -> Floats<n>& {
      return memory[n + 2 * round + int{columns}][threadIdx.x];
    };
    const auto recall_softmax = [&] {
#pragma unroll
      for (int k = 0; k < n * n; ++k) m[k] = memory[k / n][threadIdx.x][k % n];
    };
    softmax_rows(m);
#pragma unroll
    for (int k = 0; k < n * n; ++k) memory[k / n][threadIdx.x][k % n] = m[k];

    const float eps = constants.sinkhorn_eps;
#pragma unroll 1
    for (int end = constants.iterations; end > 0; end -= kRemembered) {
      const int begin = greater(end - kRemembered, 0);
      lift(m, eps);
      history(0, true) = normalise<true>(m, eps);
#pragma unroll 1
      for (int round = 1; round < end; ++round) {
        const int slot = greater(round - begin, 0);
        history(slot, false) = normalise<false>(m, eps);
        history(slot, true) = normalise<true>(m, eps);
      }
#pragma unroll 1
      for (int round = end - 1; round >= greater(begin, 1); --round) {
        const Floats<n> columns = history(round - begin, true);
        const Floats<n> rows = history(round - begin, false);
        undo<true>(m, gradient, columns);
        undo<false>(m, gradient, rows);
      }
      if (begin == 0) undo<true>(m, gradient, history(0, true));
      recall_softmax();
    }

#pragma unroll
    for (int i = 0; i < n; ++i) {
      float dot = 0.0F;
#pragma unroll
      for (int j = 0; j < n; ++j) dot = fmaf(gradient[i * n + j], m[i * n + j], dot);
#pragma unroll
      for (int j = 0; j < n; ++j) gradient[i * n + j] = m[i * n + j] * (gradient[i * n + j] - dot);
    }
  }
};

template <int n>
WW_DEVICE void sinkhorn_forward(const SinkhornParams& params, Place place) {
  const i64 token = i64{place.x} * kWarpTokens + threadIdx.x;
  if (token >= params.tokens) return;
  auto m = Floats<n * n>::at(params.logits + token * n * n);
  Sinkhorn<n>::forward(m, params.constants);
  m.store(params.out + token * n * n);
}

template <int n>
WW_DEVICE void sinkhorn_backward(const SinkhornParams& params, Place place) {
  const i64 token = i64{place.x} * kWarpTokens + threadIdx.x;
  if (token >= params.tokens) return;
  auto m = Floats<n * n>::at(params.logits + token * n * n);
  auto gradient = Floats<n * n>::at(params.d_res + token * n * n);
  Sinkhorn<n>::backward(m, gradient, params.constants);
  gradient.store(params.out + token * n * n);
}

}  // namespace warpwright::mhc
