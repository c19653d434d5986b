#include "ops/moe/op.hpp"

#include <algorithm>

namespace warpwright::moe {

// Every choice reaches another expert, while there are any left.
ops::Cost Op::cost(const MoeProblem& problem) {
  const auto [gate_up, down] = products(problem);
  const std::int64_t pairs = problem.tokens * problem.top;
  const std::int64_t weights =
      std::min(pairs, problem.experts) * (matrix_bytes(gate_up).extent + matrix_bytes(down).extent);
  return {.flops = 6.0 * static_cast<double>(pairs) * static_cast<double>(problem.hidden * problem.inner),
          .bytes = static_cast<double>(weights + 4 * problem.tokens * problem.hidden)};
}

std::vector<MoeProblem> Op::shipped_problems() {
  constexpr ExpertFormat kGptOss{.transposed = true, .bias = true};
  return {{1, 128, 8, 64, 32},
          {.tokens = 333, .experts = 5, .top = 3, .hidden = 72, .inner = 40, .int64_choices = true},
          {7, 32, 4, 128, 64, DType::bf16, Activation::clamped_swiglu, kGptOss, kGptOss, true},
          {9, 200, 11, 64, 24, DType::fp16, Activation::geglu, {}, {}, true, true, DType::fp16}};
}

std::vector<MoeProblem> Op::benchmark_problems() { return {{1, 16, 8, 2048, 768}, {16, 32, 8, 2048, 768}}; }

}  // namespace warpwright::moe
