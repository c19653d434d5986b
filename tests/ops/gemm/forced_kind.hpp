// Forces one kind of config on a GPU, and compares with the double-precision reference.
#pragma once

#include "gpu/cubin_cache.hpp"
#include "ops/gemm/kinds.hpp"
#include "ops/gemm/search.hpp"
#include "ops/gemm/sm90/fit.hpp"
#include "ops/gemm/utility.hpp"
#include "support/gpu.hpp"

namespace warpwright::test {

// Rows that are ragged but start on 16 bytes, with gaps between them that must stay untouched.
inline GemmProblem padded(GemmProblem problem) {
  const i64 unit = 16 / row_bytes(a_format(problem), 1);
  problem.a.row = round_up<i64>(storage_a(problem).columns, unit) + unit;
  if (const i64 b_unit = 16 / size_bytes(b_type(problem)); !is_packed(problem.packing))
    problem.b.row = round_up<i64>(storage_b(problem).columns, b_unit) + 2 * b_unit;
  problem.d.row = round_up<i64>(storage_d(problem).columns, 8) + 24;
  problem.c.row = round_up<i64>(storage_c(problem).columns, 8) + 8;
  return problem;
}

class ForcedKind : public OnHopper, public testing::WithParamInterface<Kind> {
 protected:
  // Gives how many of the problems the config fits.
  int expect_right(const std::vector<GemmProblem>& problems, const gemm::TestbedOptions& options = {false}) {
    std::vector<gemm::Task> tasks;
    std::vector<gpu::KernelSource> sources = gemm::utility_kernels(90);
    for (const GemmProblem& problem : problems) {
      const gemm::Task task{canonical(problem), device(), {.workspace_limit = std::size_t{128} << 20}};
      if (gemm::why_unfit(GetParam().for_problem(problem), task)) continue;
      tasks.push_back(task);
      sources.push_back(gemm::kernel_source(GetParam().for_problem(problem), task.problem));
    }
    gpu::obtain_cubins(sources);
    for (const gemm::Task& task : tasks) {
      gemm::Testbed testbed(task, options, stream());
      measure::Comparison comparison(testbed, stream());
      comparison.add({testbed.candidate(GetParam().for_problem(task.problem))});
      EXPECT_EQ(comparison.results().front().failure, "") << describe(task.problem);
    }
    return static_cast<int>(tasks.size());
  }
};

}  // namespace warpwright::test
