// The gated activation and its gradient, with a block for each row.
#pragma once

#include "kernels/gemm/activation.cuh"
#include "kernels/training/vectors.cuh"

namespace warpwright::training {

// Each activation is x sigmoid(a(x)), whose slope is s + x s (1 - s) a'(x). At a clamp it is the inner
// side's.
WW_DEVICE float slope_of(gemm::Nonlinearity nonlinearity, float x) {
  float argument = x;
  float inner = 1;
  if (nonlinearity == gemm::Nonlinearity::gelu_tanh) {
    argument = x * (1.5957691216F + 0.0713548163F * x * x);
    inner = 1.5957691216F + 3 * 0.0713548163F * x * x;
  } else if (nonlinearity == gemm::Nonlinearity::clamped_silu) {
    if (x > gemm::kGateLimit) return 0;
    inner = 1.702F;
    argument = inner * x;
  }
  const float sigmoid = gemm::times_sigmoid(1, argument);
  return sigmoid + x * sigmoid * (1 - sigmoid) * inner;
}

template <gemm::Nonlinearity kNonlinearity>
WW_DEVICE Floats gated(const Floats& gates, const Floats& ups, float factor) {
  return each([&](int i) {
    return gemm::activate(kNonlinearity, gates.at[i]) * gemm::up_factor(kNonlinearity, ups.at[i]) * factor;
  });
}

// Turns the gates and ups into their gradients, and gives their share of the factor's.
template <gemm::Nonlinearity kNonlinearity>
WW_DEVICE float to_gradients(Floats& gates, Floats& ups, const Floats& dy, float factor) {
  float of_factor = 0;
#pragma unroll
  for (int i = 0; i < kVector; ++i) {
    float& gate = gates.at[i];
    float& up = ups.at[i];
    const float activated = gemm::activate(kNonlinearity, gate);
    const float through_up = dy.at[i] * gemm::up_factor(kNonlinearity, up);
    const bool is_clamped = kNonlinearity == gemm::Nonlinearity::clamped_silu && fabsf(up) > gemm::kGateLimit;
    of_factor += through_up * activated;
    gate = through_up * factor * slope_of(kNonlinearity, gate);
    up = is_clamped ? 0 : dy.at[i] * factor * activated;
  }
  return of_factor;
}

// The gates and ups of eight columns, and where they lie in the product.
template <Element kType>
struct GatesAndUps {
  bool interleaved;
  i64 low, high;
  Floats gates, ups;

  WW_DEVICE GatesAndUps(const GateParams& params, int column)
      : interleaved(params.interleaved),
        low(2 * i64{blockIdx.x} * params.width + (interleaved ? 2 * column : column)),
        high(low + (interleaved ? kVector : params.width)) {
    const Array product{params.product.data, kType};
    const Stored stored[] = {load(product, low), load(product, high)};
    const Floats halves[] = {widen(product, stored[0]), widen(product, stored[1])};
    const auto at = [&](int i) { return halves[i / kVector].at[i % kVector]; };
    gates = each([&](int i) { return interleaved ? at(2 * i) : at(i); });
    ups = each([&](int i) { return interleaved ? at(2 * i + 1) : at(kVector + i); });
  }

  WW_DEVICE void write(void* product) const {
    const auto turn = [&](int i) { return i % 2 == 0 ? gates.at[i / 2] : ups.at[i / 2]; };
    store({product, kType}, low, each([&](int i) { return interleaved ? turn(i) : gates.at[i]; }));
    store({product, kType}, high, each([&](int i) { return interleaved ? turn(kVector + i) : ups.at[i]; }));
  }
};

WW_DEVICE float factor_of(const GateParams& params) {
  const auto [data, type] = params.factors;
  return data == nullptr ? 1 : ptx::load_element(type, data, blockIdx.x);
}

template <Element kType, gemm::Nonlinearity kNonlinearity>
WW_DEVICE void gate(const GateParams& params) {
  const float factor = factor_of(params);
  for (int column = threadIdx.x * kVector; column < params.width; column += blockDim.x * kVector) {
    const GatesAndUps<kType> product(params, column);
    store({params.y, kType}, i64{blockIdx.x} * params.width + column,
          gated<kNonlinearity>(product.gates, product.ups, factor));
  }
}

template <Element kType, gemm::Nonlinearity kNonlinearity>
WW_DEVICE void gate_gradient(const GateParams& params) {
  __shared__ WarpSums sums;
  const float factor = factor_of(params);
  float of_factor = 0;
  for (int column = threadIdx.x * kVector; column < params.width; column += blockDim.x * kVector) {
    const Array result{params.y, kType};
    const Stored stored = load(result, i64{blockIdx.x} * params.width + column);
    GatesAndUps<kType> product(params, column);
    of_factor += to_gradients<kNonlinearity>(product.gates, product.ups, widen(result, stored), factor);
    product.write(params.product_gradient);
  }
  if (params.factors_gradient == nullptr) return;
  of_factor = block_sum(sums, of_factor);
  if (threadIdx.x == 0) params.factors_gradient[blockIdx.x] = of_factor;
}

}  // namespace warpwright::training
