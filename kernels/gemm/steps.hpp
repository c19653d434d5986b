// An epilogue: the steps that turn a tile's fp32 accumulators into results. Shared with the host.
#pragma once

#include "kernels/ptx/types.hpp"

namespace warpwright::gemm {

enum class Nonlinearity : u8 { none, relu, gelu, gelu_tanh, silu, clamped_silu };

// `clamped_silu` is for gates. It holds them under this, and the up projections within it.
constexpr float kGateLimit = 7;

// A null bias or addend is a test at run time, so that products with either or both share a kernel.
enum class Step : u8 {
  none,
  alpha,       // alpha x
  alpha_bias,  // alpha x + bias, in one rounding
  activate,    // activation(x)
  gate,        // activation(x) up, where the second half of the product's columns are the up projections
  add,         // x + beta addend
};

// What a step's loads take of a thread's registers, where they go one value at a time.
WW_SHARED int load_registers(Step step) { return step == Step::alpha_bias || step == Step::add ? 32 : 0; }

constexpr int kMaxSteps = 3;

struct EpilogueSpec {
  Step steps[kMaxSteps] = {};
  Nonlinearity activation = Nonlinearity::none;

  // Of the product, for each column of the output.
  [[nodiscard]] WW_SHARED int columns_in() const {
    int columns = 1;
    for (const Step step : steps) columns *= step == Step::gate ? 2 : 1;
    return columns;
  }

  [[nodiscard]] WW_SHARED int registers() const {
    int most = 0;
    for (const Step step : steps) most = greater(most, load_registers(step));
    return most;
  }
};

// The one place that orders the steps.
WW_SHARED EpilogueSpec epilogue_of(bool bias_or_addend, bool gated, Nonlinearity activation = {}) {
  return {{bias_or_addend ? Step::alpha_bias : Step::alpha, gated ? Step::gate : Step::activate,
           bias_or_addend ? Step::add : Step::none},
          activation};
}

}  // namespace warpwright::gemm
