// The activations, in fp32.
#pragma once

#include "kernels/gemm/steps.hpp"

namespace warpwright::gemm {

// value * sigmoid(argument). Unlike the tanh instruction, this keeps its relative accuracy in the negative
// tail.
WW_DEVICE float times_sigmoid(float value, float argument) {
  constexpr float kLog2E = 1.4426950409F;
  float power;
  float sigmoid;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(-kLog2E * argument));
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(sigmoid) : "f"(1.0F + power));
  return value * sigmoid;
}

WW_DEVICE float activate(Nonlinearity nonlinearity, float x) {
  switch (nonlinearity) {
    case Nonlinearity::relu:
      return x < 0.0F ? 0.0F : x;  // keeps a NaN
    case Nonlinearity::gelu:
      return 0.5F * x * (1.0F + erff(x * 0.7071067812F));
    case Nonlinearity::gelu_tanh:  // (1 + tanh(u)) / 2 = sigmoid(2 u)
      return times_sigmoid(x, x * (1.5957691216F + 0.0713548163F * x * x));
    case Nonlinearity::silu:
      return times_sigmoid(x, x);
    case Nonlinearity::clamped_silu:
      x = x > kGateLimit ? kGateLimit : x;
      return times_sigmoid(x, 1.702F * x);
    default:
      return x;
  }
}

// What an activated gate is multiplied by.
WW_DEVICE float up_factor(Nonlinearity of_gates, float up) {
  if (of_gates != Nonlinearity::clamped_silu) return up;
  return (fabsf(up) > kGateLimit ? copysignf(kGateLimit, up) : up) + 1;
}

}  // namespace warpwright::gemm
