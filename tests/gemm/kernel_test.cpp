// Forces each kind of config on a GPU, and compares with the double-precision reference.
#include "gemm/covering.hpp"
#include "gemm/fit.hpp"
#include "gemm/kinds.hpp"
#include "gemm/native.hpp"
#include "gemm/plain.hpp"
#include "gpu/cubin_cache.hpp"
#include "support/gpu.hpp"
#include "tune/gemm_search.hpp"

namespace warpwright {
namespace {

using test::Kind;

// Rows that are ragged but start on 16 bytes, with gaps between them that must stay untouched.
GemmProblem padded(GemmProblem problem) {
  problem.a.row = round_up<i64>(storage_a(problem).columns, 8) + 8;
  problem.b.row = round_up<i64>(storage_b(problem).columns, 8) + 16;
  problem.d.row = round_up<i64>(storage_d(problem).columns, 8) + 24;
  problem.c.row = round_up<i64>(storage_c(problem).columns, 8) + 8;
  return problem;
}

class GpuKernel : public test::OnHopper, public testing::WithParamInterface<Kind> {
 protected:
  // Gives how many of the problems the config fits.
  int expect_right(const std::vector<GemmProblem>& problems, const gemm::TestbedOptions& options = {false}) {
    std::vector<gemm::Task> tasks;
    std::vector<gpu::KernelSource> sources = gemm::plain_sources(90);
    for (const GemmProblem& problem : problems) {
      const gemm::Task task{canonical(problem), device(), {.workspace_limit = std::size_t{128} << 20}};
      if (gemm::why_unfit(GetParam().for_problem(problem), task)) continue;
      tasks.push_back(task);
      sources.push_back(gemm::kernel_source(GetParam().for_problem(problem), task.problem));
    }
    gpu::obtain_cubins(sources);
    for (const gemm::Task& task : tasks) {
      gemm::Testbed testbed(task, options, stream());
      tune::Contest contest(testbed, stream());
      contest.enter({tune::native_entrant(GetParam().for_problem(task.problem), task, testbed)});
      EXPECT_EQ(contest.standings().front().failure, "") << describe(task.problem);
    }
    return static_cast<int>(tasks.size());
  }
};

TEST_P(GpuKernel, IsRightOnOneTileRaggedAndManyWavesInEveryLayout) {
  const gemm::Geometry tile = gemm::geometry_of({GetParam().config.tiling, {}});
  std::vector<GemmProblem> problems;
  for (const Layout layout : {Layout::nt, Layout::nn, Layout::tn, Layout::tt}) {
    problems.push_back({.m = tile.tile_m, .n = tile.tile_n, .k = 512, .layout = layout});
    problems.push_back(padded({.m = 1, .n = 8, .k = 515, .layout = layout}));
    problems.push_back(padded({.m = 333, .n = 424, .k = 1001, .layout = layout}));
    problems.push_back(
        padded({.m = 17 * tile.tile_m - 3, .n = 19 * tile.tile_n - 8, .k = 523, .layout = layout}));
  }
  EXPECT_EQ(expect_right(problems), std::ssize(problems));
}

TEST_P(GpuKernel, IsRightOnBatchesAndShortK) {
  const GemmProblem batched{.m = 200, .n = 136, .k = 576, .batch = 37};
  std::vector<GemmProblem> problems(5, batched);
  problems[1].a.batch = 0;
  problems[2].b.batch = 0;
  problems[3].a = {.row = 37 * 576, .batch = 576};  // heads side by side
  problems[3].d = {.row = 37 * 136, .batch = 136};
  problems[4] = {.m = 2100, .n = 2600, .k = 8};
  EXPECT_GE(expect_right(problems), 4);
}

TEST_P(GpuKernel, IsRightWithEachEpilogue) {
  const GemmProblem base{.m = 301, .n = 528, .k = 600, .dtype = DType::fp16, .bias = true, .addend = true};
  std::vector<GemmProblem> problems(8, base);
  problems[1].m = 4001;
  problems[1].n = 2064;
  problems[2].activation = Activation::swiglu;
  problems[3].activation = Activation::swiglu;
  problems[3].parts = {264, 264};
  problems[4].parts = {256, 256, 16};
  problems[5].parts = {7, 301, 220};
  problems[6].out_dtype = DType::fp32;
  problems[7].n = 105;
  for (GemmProblem& problem : problems) problem = padded(problem);
  problems[7].d = {};
  EXPECT_GE(expect_right(problems, {.cold_weights = false, .alpha = -1.5F, .beta = 0.5F}), 2);
}

INSTANTIATE_TEST_SUITE_P(, GpuKernel, testing::ValuesIn(test::kinds()), testing::PrintToStringParamName());

class GpuKernelExtremes : public GpuKernel {};

TEST_P(GpuKernelExtremes, IsRightWithEachActivation) {
  std::vector<GemmProblem> problems;
  for (const Activation activation :
       {Activation::relu, Activation::gelu, Activation::gelu_tanh, Activation::silu}) {
    problems.push_back({.m = 130, .n = 264, .k = 256, .bias = true, .activation = activation});
  }
  EXPECT_EQ(expect_right(problems, {.cold_weights = false, .alpha = 2}), 4);
}

TEST_P(GpuKernelExtremes, OffsetsPassTwoToThe31) {
  const std::vector<GemmProblem> problems{
      {.m = 16896, .n = 128256, .k = 64},
      {.m = 3, .n = 8, .k = 256, .a = {.row = 1 << 30}, .b = {.row = 1 << 29}}};
  EXPECT_EQ(expect_right(problems, {.cold_weights = false, .memory_limit = std::size_t{16} << 30}), 2);
}

INSTANTIATE_TEST_SUITE_P(, GpuKernelExtremes,
                         testing::Values(test::kind_named("persistent"), test::kind_named("two_per_sm")),
                         testing::PrintToStringParamName());

using GpuCoveringSet = test::OnHopper;

TEST_F(GpuCoveringSet, EveryShippedKernelIsRight) {
  std::vector<gpu::KernelSource> sources;
  for (const gemm::KernelSpec& spec : gemm::covering_set()) sources.push_back(gemm::kernel_source(spec));
  gpu::obtain_cubins(sources);
  for (const auto& [tiling, operands] : gemm::covering_set()) {
    const GemmProblem problem{.m = 1100,
                              .n = 4368,
                              .k = 1096,
                              .dtype = operands.input == Element::bf16 ? DType::bf16 : DType::fp16,
                              .layout = layout_of(operands.a_major_m, !operands.b_major_n),
                              .bias = operands.terms,
                              .addend = operands.terms,
                              .activation = static_cast<Activation>(operands.nonlinearity)};
    const gemm::Task task{canonical(padded(problem)), device()};
    gemm::Testbed testbed(task, {.cold_weights = false}, stream());
    tune::Contest contest(testbed, stream());
    contest.enter({tune::native_entrant(gemm::usual_config(tiling, task), task, testbed)});
    EXPECT_EQ(contest.standings().front().failure, "")
        << contest.standings().front().name << ", " << describe(problem);
  }
}

}  // namespace
}  // namespace warpwright
