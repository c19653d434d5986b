#include "ops/gemm/op.hpp"

#include "ops/gemm/sm90/precompiled.hpp"
#include "ops/gemm/utility.hpp"

namespace warpwright::gemm {

std::vector<gpu::KernelSource> Op::shipped_kernels() {
  std::vector<gpu::KernelSource> sources = utility_kernels(90);
  for (const KernelSpec& spec : precompiled_kernels()) sources.push_back(kernel_source(spec));
  return sources;
}

// Several waves of every tile, and ragged.
std::vector<GemmProblem> Op::shipped_problems() {
  std::vector<GemmProblem> problems = precompiled_problems();
  for (GemmProblem& problem : problems) {
    problem.m = problem.constant_b ? 59 : 1096;
    if (problem.norm) problem.m = 2;
    problem.n = b_format(problem).scaled() ? 4352 : 4368;
    problem.k = 2096;
    problem.experts *= 9;
    if (problem.grouped_k) problem.batch = 5;
    problem.bias |= is_scaled(problem) && problem.experts == 0;
    problem = canonical(problem);
  }
  return problems;
}

std::vector<GemmProblem> Op::benchmark_problems() {
  return {{.m = 16, .n = 14336, .k = 4096},
          {.m = 512, .n = 14336, .k = 4096},
          {.m = 4096, .n = 14336, .k = 4096}};
}

}  // namespace warpwright::gemm
