// What is decided before a kernel is compiled or launched.
#include "ops/gemm/sm90/fit.hpp"

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "ops/gemm/kinds.hpp"
#include "ops/gemm/sample_data.hpp"
#include "ops/gemm/sm90/grid.hpp"
#include "ops/gemm/sm90/native.hpp"
#include "ops/gemm/sm90/precompiled.hpp"
#include "ops/gemm/testbed.hpp"
#include "support/errors.hpp"

namespace warpwright::gemm {
namespace {

using testing::HasSubstr;
using testing::Optional;

Task square() { return {{.m = 4096, .n = 4096, .k = 4096}, test::h200()}; }

TEST(Fit, RefusalsSayWhatToChange) {
  const auto why = [](const GemmConfig& config) { return why_unfit(config, square()); };
  EXPECT_EQ(why({}), std::nullopt);
  EXPECT_THAT(why({.tiling = {.stages = 6}}), Optional(HasSubstr("this GPU allows 227 KiB. Try 4 stages.")));
  EXPECT_THAT(why({.tiling = {.rows = 256, .stages = 2}}), Optional(HasSubstr("needs 256 registers")));
  EXPECT_THAT(why({.tiling = {.cols = 100}}), Optional(HasSubstr("multiple of 8 up to 256, not 100")));
  EXPECT_THAT(why({.tiling = {.cluster_k = 0}}), Optional(HasSubstr("not 1x1x0")));
  EXPECT_THAT(why({.tiling = {.stream_k = true}, .split_k = 65}), Optional(HasSubstr("64 steps, too few")));
  EXPECT_THAT(why({.tiling = {.stream_k = true}, .split_k = 2}),
              Optional(HasSubstr("the limit is 33554432")));
  EXPECT_THAT([] { make_native({.tiling = {.tile_k = 48}}, square()); }, test::RefusesWith("not 48"));
}

TEST(Fit, EightBitAndGroupedProductsHaveRulesOfTheirOwn) {
  const auto why = [](const GemmConfig& config, GemmProblem problem) {
    problem.m = problem.n = problem.k = 4096;
    return why_unfit(config, {problem, test::h200()});
  };
  EXPECT_EQ(why({.tiling = {.tile_k = 128}}, {.dtype = DType::int8}), std::nullopt);
  EXPECT_THAT(why({}, {.dtype = DType::int8}), Optional(HasSubstr("128, 256 or 512, not 64")));
  EXPECT_THAT(why({.tiling = {.cols = 72, .tile_k = 128}}, {.dtype = DType::int8}),
              Optional(HasSubstr("multiple of 16 columns, not 72")));
  EXPECT_THAT(why({.tiling = {.tile_k = 128}}, {.dtype = DType::e4m3}),
              Optional(HasSubstr("needs 256 registers")));
  EXPECT_THAT(why({}, {.dtype = DType::e4m3, .layout = Layout::nn}),
              Optional(HasSubstr("B stored as 4096x4096")));
  EXPECT_THAT(why({.tiling = {.stream_k = true}}, {.experts = 8}),
              Optional(HasSubstr("persistent schedule")));
  EXPECT_THAT(why({}, {.experts = 5000}), Optional(HasSubstr("up to 4096 experts, not 5000")));
  EXPECT_THAT(why_not_native({{.m = 8, .n = 8, .k = 1 << 17, .dtype = DType::int8}, test::h200()}),
              Optional(HasSubstr("overflow 32 bits past k = 131071")));
}

TEST(Fit, AGpuThatCannotHoldAKernelNeverGetsIt) {
  Task small = square();
  small.device.smem_bytes = 99 * 1024;
  EXPECT_THAT(why_unfit({}, small), Optional(HasSubstr("allows 99 KiB")));
  ASSERT_FALSE(candidates(small).empty());
  for (const GemmConfig& config : candidates(small))
    EXPECT_LE(geometry_of({config.tiling, {}}).smem_bytes, 99 * 1024);

  Task ampere = square();
  ampere.device.architecture = 80;
  EXPECT_THAT(why_not_native(ampere), Optional(HasSubstr("has 8.0")));
  EXPECT_TRUE(candidates(ampere).empty());
  EXPECT_TRUE(precompiled_configs(ampere).empty());
}

TEST(Candidates, ExistForAnySizeAndKeepToTheLimits) {
  const std::vector<GemmProblem> problems{
      {.m = 1, .n = 1, .k = 8},
      {.m = 1, .n = 50257, .k = 768},
      {.m = 16, .n = 1, .k = 7200000},
      {.m = 77, .n = 40, .k = 24, .batch = 5000, .layout = Layout::nn},
      {.m = 100000, .n = 8, .k = 64, .out_dtype = DType::fp32},
      {.m = 3, .n = 2, .k = 64, .activation = Activation::swiglu},
      {.m = 9000, .n = 14, .k = 64, .activation = Activation::swiglu},
      {.m = 5000, .n = 1031, .k = 4096, .parts = {7, 512, 512}},
      {.m = 4096, .n = 4096, .k = 1, .layout = Layout::tn},
      {.m = 1, .n = 3, .k = 16, .dtype = DType::int8},
      {.m = 77, .n = 50257, .k = 784, .dtype = DType::int8, .scaling = Scaling::block},
      {.m = 5000,
       .n = 1072,
       .k = 128,
       .dtype = DType::e4m3,
       .activation = Activation::swiglu,
       .scaling = Scaling::block},
      {.m = 2,
       .n = 48,
       .k = 128,
       .dtype = DType::int8,
       .activation = Activation::swiglu,
       .scaling = Scaling::block},
      {.m = 1, .n = 8, .k = 8, .experts = 4096},
      {.m = 100000, .n = 7, .k = 64, .experts = 1},
      {.m = 900,
       .n = 2 * 1400,
       .k = 2048,
       .dtype = DType::e5m2,
       .activation = Activation::swiglu,
       .scaling = Scaling::block,
       .experts = 384},
  };
  for (const GemmProblem& problem : problems) {
    for (const PlanOptions& options :
         {PlanOptions{}, PlanOptions{.sm_limit = 1}, PlanOptions{.sm_limit = 100},
          PlanOptions{.batch_invariant = true, .workspace_limit = 0}}) {
      const Task task{canonical(problem), test::h200(), options};
      const std::vector<GemmConfig> configs = candidates(task);
      EXPECT_FALSE(configs.empty()) << warpwright::describe(problem) << " on " << options.sm_limit;
      for (const GemmConfig& config : configs) {
        const Geometry geometry = geometry_of({config.tiling, operands_of(problem)});
        const Grid grid = grid_of(config, geometry, task.problem, task.usable_sms() / geometry.cluster);
        ASSERT_LE(workspace_bytes(config, geometry, grid), options.workspace_limit);
        ASSERT_TRUE(options.sm_limit == 0 || grid.workers * geometry.cluster <= options.sm_limit);
        ASSERT_FALSE(options.batch_invariant && (config.tiling.stream_k || config.tiling.cluster_k > 1));
      }
    }
  }
}

TEST(Candidates, IncludeTheWidthThatFillsOneWave) {
  const auto configs = candidates({{.m = 512, .n = 11008, .k = 4096}, test::h200()});
  EXPECT_TRUE(std::ranges::any_of(
      configs, [](const GemmConfig& c) { return c.tiling.rows == 256 && c.tiling.cols == 168; }));
}

TEST(Config, SurvivesJson) {
  for (const test::Kind& kind : test::kinds())
    EXPECT_EQ(config_from_json(config_to_json(kind.config)), kind.config);
}

TEST(Testbed, RotatesWeightsThroughSeveralTimesTheL2) {
  const Task task{{.m = 16, .n = 4096, .k = 4096}, test::h200()};
  EXPECT_GE(Testbed::copies_for(task) * (std::int64_t{32} << 20), 4 * task.device.l2_bytes);
}

TEST(Testbed, TimesLargeExpertsOnManyRoutings) {
  EXPECT_GE(Testbed::copies_for({{.m = 8192, .n = 8192, .k = 8192, .experts = 8}, test::h200()}), 8);
}

TEST(Testbed, RotatesRoutingsWhenFewRowsReachFewExperts) {
  const Task task{{.m = 2, .n = 4096, .k = 4096, .experts = 64}, test::h200()};
  EXPECT_GE(Testbed::copies_for(task) * (std::int64_t{64} << 20), 4 * task.device.l2_bytes);
}

TEST(Grid, ExpectsAboutAsManyTilesAsSampleRoutingsHave) {
  for (const auto& [m, height] : {std::pair(40, 8), std::pair(8000, 64), std::pair(60000, 128)}) {
    const GemmProblem problem{.m = m, .experts = 256};
    double tiles = 0;
    int row = 0;
    for (const int end : sample_ends(problem, 0)) tiles += ceil_div(end - std::exchange(row, end), height);
    EXPECT_EQ(row, m);
    EXPECT_NEAR(static_cast<double>(tiles_along_m(problem, height)) / tiles, 1, 0.1) << m;
  }
}

}  // namespace
}  // namespace warpwright::gemm
