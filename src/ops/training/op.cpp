#include "ops/training/op.hpp"

#include <fmt/format.h>

#include "base/types.hpp"

namespace warpwright::training {

std::string Op::describe(const Problem& problem) {
  constexpr std::array kPasses{"rms_norm", "rope",          "gate",  "cross_entropy",
                               "cast",     "gate and cast", "scale", "embedding"};
  constexpr std::array kExtras{" from fp32", " with norms", " with factors", " with a cap", " from fp32", "",
                               "",           " in fp32"};
  const auto pass = static_cast<std::size_t>(problem.pass);
  return fmt::format("{}{} {}x{} {}{}", kPasses.at(pass), problem.gradient ? " gradient" : "", problem.rows,
                     problem.width, name(problem.dtype), problem.extras ? kExtras.at(pass) : "");
}

ops::Cost Op::cost(const Problem& problem) {
  const bool gradient = problem.gradient;
  const int input = problem.extras ? 4 : 2;
  const auto [queries, keys, values] = kTestedHeads;
  const int rope = 4 * (queries + keys + values) + (gradient && problem.extras ? 2 * (queries + keys) : 0);
  const std::array for_each_column{2 + (gradient ? 3 : 1) * input,
                                   rope,
                                   gradient ? 10 : 6,
                                   gradient || !problem.extras ? 4 : 2,
                                   input + 2,
                                   gradient ? 5 : 6,
                                   4,
                                   2 * input};
  return {.bytes = static_cast<double>(for_each_column.at(static_cast<std::size_t>(problem.pass))) *
                   problem.rows * problem.width};
}

std::vector<Problem> Op::shipped_problems() {
  std::vector<Problem> problems;
  for (const DType dtype : {DType::bf16, DType::fp16}) {
    for (const bool gradient : {false, true}) {
      for (const bool extras : {false, true}) {
        problems.insert(problems.end(), {{Pass::norm, gradient, 37, 2312, dtype, extras},
                                         {Pass::rope, gradient, 14, 64, dtype, extras},
                                         {Pass::loss, gradient, 19, 50257, dtype, extras},
                                         {Pass::cast, gradient, 203, 264, dtype, extras}});
        for (const gemm::Nonlinearity nonlinearity : kGateNonlinearities) {
          problems.push_back({Pass::gate, gradient, 5, 2312, dtype, extras, nonlinearity});
          if (!extras && nonlinearity != gemm::Nonlinearity::clamped_silu)
            problems.push_back({Pass::gate_cast, gradient, 131, 512, dtype, false, nonlinearity});
        }
      }
    }
    problems.insert(problems.end(),
                    {{Pass::scale, false, 37, 2312, dtype}, {Pass::embedding, true, 37, 2312, dtype}});
  }
  return problems;
}

std::vector<Problem> Op::benchmark_problems() {
  std::vector<Problem> problems;
  for (const bool gradient : {false, true}) {
    problems.insert(problems.end(), {{Pass::norm, gradient, 8192, 4096},
                                     {Pass::rope, gradient, 8192, 128},
                                     {Pass::gate, gradient, 4096, 14336},
                                     {Pass::loss, gradient, 2048, 32000},
                                     {Pass::cast, gradient, 8192, 4096},
                                     {Pass::gate_cast, gradient, 2048, 14336}});
  }
  return problems;
}

}  // namespace warpwright::training
