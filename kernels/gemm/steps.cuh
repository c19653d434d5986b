// Each step of an epilogue, on one thread's fragment. They work in place, and a pass at a time: few registers
// are free beside the accumulators.
#pragma once

#include "kernels/gemm/activation.cuh"
#include "kernels/gemm/fragment.cuh"

namespace warpwright::gemm {

template <Step kStep>
struct Apply;

template <>
struct Apply<Step::alpha> {
  template <class B>
  WW_DEVICE static void run(const Fragment<B>& fragment, const GemmParams& params) {
    if (params.alpha == 1.0F) return;
#pragma unroll
    for (int i = 0; i < B::kG.accumulators; ++i) {
      float& value = fragment.accumulator(i);
      value = __fmul_rn(params.alpha, value);
    }
  }
};

template <>
struct Apply<Step::alpha_bias> {
  template <class B>
  WW_DEVICE static void run(const Fragment<B>& fragment, const GemmParams& params) {
    if (params.bias != nullptr) {
#pragma unroll
      for (int half = 0; half < B::kG.halves; ++half) run_half(fragment, params, half);
    } else {
      Apply<Step::alpha>::run(fragment, params);
    }
  }

  template <class B>
  WW_DEVICE static void run_half(const Fragment<B>& fragment, const GemmParams& params, int half) {
    constexpr bool kSwapped = B::kT.swapped;
    constexpr int kLines = Fragment<B>::kLines;
    constexpr int kAlongN = kSwapped ? kLines : B::kG.out_groups;
    const auto biases = fragment.along_n(params.bias, half * params.part_first_column[1]);
#pragma unroll
    for (int n = 0; n < kAlongN; ++n) {
      const float2 bias = biases.load(kSwapped ? fragment.row_of(n) : 8 * n);
#pragma unroll
      for (int m = 0; m < kLines * B::kG.out_groups / kAlongN; ++m) {
        float* values = kSwapped ? fragment.pair(n, m, half) : fragment.pair(m, n, half);
        values[0] = __fmaf_rn(params.alpha, values[0], bias.x);
        values[1] = __fmaf_rn(params.alpha, values[1], kSwapped ? bias.x : bias.y);
      }
    }
  }
};

template <>
struct Apply<Step::activate> {
  template <class B>
  WW_DEVICE static void run(const Fragment<B>& fragment, const GemmParams&) {
#pragma unroll
    for (int i = 0; i < Fragment<B>::kResults; ++i)
      fragment.result(i) = activate(B::kO.epilogue.activation, fragment.result(i));
  }
};

template <>
struct Apply<Step::gate> {
  template <class B>
  WW_DEVICE static void run(const Fragment<B>& fragment, const GemmParams&) {
#pragma unroll
    for (int i = 0; i < Fragment<B>::kResults; ++i) {
      float& value = fragment.result(i);
      value = activate(B::kO.epilogue.activation, value);
      value = __fmul_rn(value, up_factor(B::kO.epilogue.activation, fragment.result(i, 1)));
    }
  }
};

template <>
struct Apply<Step::add> {
  template <class B>
  WW_DEVICE static void run(const Fragment<B>& fragment, const GemmParams& params) {
    if (params.addend.data == nullptr) return;
    constexpr int kLines = Fragment<B>::kLines;
    const auto add = [&](const auto& addend, int line, int group) {
      const float2 more = addend.load(8 * group);
      float* values = fragment.pair(line, group);
      values[0] = __fmaf_rn(params.beta, more.x, values[0]);
      values[1] = __fmaf_rn(params.beta, more.y, values[1]);
    };
    // Along the addend's rows, or the addresses of all would be kept.
    if constexpr (B::kT.swapped) {
#pragma unroll
      for (int i = 0; i < kLines * B::kG.out_groups; ++i) {
        // The branch keeps ptxas from starting more loads than there are registers for.
        if (i > 0 && i % 16 == 0 && !fragment.has_group(i / kLines)) return;
        add(fragment.line_of(params.addend, i % kLines), i % kLines, i / kLines);
      }
    } else {
#pragma unroll
      for (int line = 0; line < kLines; ++line) {
        const auto addend = fragment.line_of(params.addend, line);
#pragma unroll
        for (int group = 0; group < B::kG.out_groups; ++group) add(addend, line, group);
      }
    }
  }
};

template <int kFirst = 0, class B>
WW_DEVICE void apply_steps(const Fragment<B>& fragment, const GemmParams& params) {
  constexpr Step kStep = B::kO.epilogue.steps[kFirst];
  if constexpr (kStep != Step::none) Apply<kStep>::run(fragment, params);
  if constexpr (kFirst + 1 < kMaxSteps) apply_steps<kFirst + 1>(fragment, params);
}

}  // namespace warpwright::gemm
