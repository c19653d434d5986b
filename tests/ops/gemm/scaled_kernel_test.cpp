// The kernel on 8-bit and grouped products.
#include <numeric>

#include "ops/gemm/forced_kind.hpp"
#include "ops/gemm/sm90/grid.hpp"
#include "ops/gemm/vendor/scale_copies.hpp"

namespace warpwright {
namespace {

using enum DType;

constexpr Scaling kRow = Scaling::row;
constexpr Scaling kBlock = Scaling::block;

class GpuKernelScaled : public test::ForcedKind {};

TEST_P(GpuKernelScaled, IsRightInEachTypeAndScalingOnRaggedShapes) {
  std::vector<GemmProblem> problems;
  for (GemmProblem problem :
       std::vector<GemmProblem>{{.dtype = e4m3},
                                {.dtype = e4m3, .scaling = kRow},
                                {.dtype = e4m3, .scaling = kBlock},
                                {.dtype = e5m2, .b_dtype = e4m3, .fast_accumulation = true},
                                {.dtype = int8, .scaling = kRow}}) {
    for (const auto& [m, n, k, batch] :
         {std::array{1, 8, 1030, 1}, std::array{333, 424, 2001, 3}, std::array{2101, 2600, 1100, 1}}) {
      std::tie(problem.m, problem.n, problem.k, problem.batch) = std::tuple(m, n, k, batch);
      problems.push_back(test::padded(problem));
    }
  }
  EXPECT_EQ(expect_right(problems), std::ssize(problems));
  EXPECT_EQ(expect_right(problems, {.cold_weights = false, .odd_scale_strides = true}), std::ssize(problems));
}

TEST_P(GpuKernelScaled, IsRightOnACopyOfBlockScalesThatDoNotRunAlongM) {
  const GemmProblem problem =
      test::padded({.m = 2101, .n = 2600, .k = 1500, .dtype = e4m3, .scaling = kBlock});
  ASSERT_GT(gemm::worthwhile_a_copy_bytes(problem), 0);
  EXPECT_EQ(expect_right({problem}, {.cold_weights = false, .odd_scale_strides = true}), 1);
}

TEST_P(GpuKernelScaled, IsRightWithEachEpilogue) {
  constexpr Activation kSwiglu = Activation::swiglu;
  std::vector<GemmProblem> problems{
      {.n = 1104, .dtype = int8, .out_dtype = fp16, .bias = true, .scaling = kBlock},
      {.n = 1104, .dtype = e5m2, .bias = true, .activation = kSwiglu, .scaling = kRow},
      {.n = 1152, .dtype = e4m3, .b_dtype = e5m2, .activation = kSwiglu, .scaling = kBlock},
      {.n = 105, .dtype = int8, .out_dtype = fp32, .bias = true, .addend = true}};
  for (GemmProblem& problem : problems) {
    problem.m = 301;
    problem.k = 1210;
    problem = test::padded(problem);
  }
  EXPECT_GE(expect_right(problems, {.cold_weights = false, .alpha = -1.5F, .beta = 0.5F}), 2);
}

TEST_P(GpuKernelScaled, IsRightWithAScaledBInParts) {
  const int fitted = expect_right(
      {{.m = 301, .n = 1120, .k = 1200, .dtype = e4m3, .parts = {768, 200, 152}, .scaling = kRow},
       {.m = 301, .n = 1120, .k = 1200, .dtype = e4m3, .parts = {768, 200, 152}, .scaling = kBlock},
       {.m = 301,
        .n = 1104,
        .k = 1200,
        .dtype = e4m3,
        .activation = Activation::swiglu,
        .parts = {552, 552},
        .scaling = kBlock}});
  if (GetParam().config.tiling.store == gemm::StoreMode::direct) {
    EXPECT_GE(fitted, 1);
  }
}

INSTANTIATE_TEST_SUITE_P(, GpuKernelScaled, testing::ValuesIn(test::kinds()),
                         testing::PrintToStringParamName());

class GpuKernelGrouped : public test::ForcedKind {
 protected:
  static std::vector<GemmProblem> in_each_type(i64 m, i64 experts) {
    std::vector<GemmProblem> problems{{.dtype = bf16},
                                      {.dtype = fp16, .layout = Layout::nn, .bias = true},
                                      {.dtype = e4m3, .scaling = kRow},
                                      {.dtype = e4m3, .scaling = kBlock},
                                      {.dtype = bf16, .activation = Activation::swiglu}};
    for (GemmProblem& problem : problems) {
      std::tie(problem.m, problem.n, problem.k, problem.experts) = std::tuple(m, 432, 330, experts);
      problem = test::padded(problem);
    }
    return problems;
  }
};

TEST_P(GpuKernelGrouped, IsRightOnRandomRoutings) {
  for (const auto& [m, experts] : {std::pair(3, 256), std::pair(5001, 1), std::pair(9001, 61)})
    EXPECT_GE(expect_right(in_each_type(m, experts)), 4);
  EXPECT_EQ(expect_right({in_each_type(2000, 600).front()}), 1);
  const GemmProblem copies_scales = in_each_type(60001, 7).at(3);
  EXPECT_EQ(expect_right({copies_scales}, {.cold_weights = false, .odd_scale_strides = true}), 1);
}

TEST_P(GpuKernelGrouped, IsRightOnEmptyGreedyFallingAndOverlongTotals) {
  constexpr int kLeast = std::numeric_limits<int>::min();
  constexpr int kMost = std::numeric_limits<int>::max();
  for (const std::vector<int>& ends : {std::vector{0, 0, 777, 777, 777},
                                       {1, 1, 257, 513, 777},
                                       {0, 0, 0, 0, 0},
                                       {300, 100, kLeast, 500, 400},
                                       {-5, 700, kMost, 778, 3}}) {
    EXPECT_GE(
        expect_right(in_each_type(777, 5), {.cold_weights = false, .odd_scale_strides = true, .ends = ends}),
        4)
        << testing::PrintToString(ends);
  }
}

TEST_P(GpuKernelGrouped, IsRightWhereIdleConsumersKeepPace) {
  std::vector<GemmProblem> problems = in_each_type(3001, 20);
  for (GemmProblem& problem : problems) {
    problem.k = 2048;
    problem.a = problem.b = {};
    ASSERT_TRUE(gemm::keeps_pace(problem));
  }
  EXPECT_GE(expect_right(problems), 4);
}

TEST_P(GpuKernelGrouped, SumsEachExpertsRunOfKAndNoMore) {
  const GemmProblem problem =
      test::padded({.m = 330, .n = 432, .k = 777, .batch = 5, .layout = Layout::tn, .grouped_k = true});
  for (const std::vector<int>& ends :
       {std::vector<int>{}, {0, 0, 777, 777, 777}, {1, 1, 257, 513, 700}, {300, 100, -9, 900, 400}})
    EXPECT_EQ(expect_right({problem}, {.cold_weights = false, .ends = ends}), 1)
        << testing::PrintToString(ends);
}

INSTANTIATE_TEST_SUITE_P(, GpuKernelGrouped,
                         testing::Values(test::kind_named("persistent"), test::kind_named("partly_held"),
                                         test::kind_named("swapped"), test::kind_named("three_consumers"),
                                         test::kind_named("pingpong"), test::kind_named("two_per_sm"),
                                         test::kind_named("short_tile"), test::kind_named("short_swapped")),
                         testing::PrintToStringParamName());

class GpuKernelGroupedTrimmed : public GpuKernelGrouped {};

TEST_P(GpuKernelGroupedTrimmed, IsRightOnEachSideOfEveryWidth) {
  std::vector<int> ends{1, 40, 41, 0, 80, 81, 120, 121, 144, 145, 160, 161, 240, 241, 288, 289, 330, 1009};
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  const std::vector<GemmProblem> problems = in_each_type(ends.back() + 5, std::ssize(ends));
  EXPECT_EQ(expect_right({problems.front(), problems.back()}, {.cold_weights = false, .ends = ends}), 2);
}

INSTANTIATE_TEST_SUITE_P(, GpuKernelGroupedTrimmed,
                         testing::Values(test::Kind{"pingpong",
                                                    {.tiling = {.cols = 144,
                                                                .stages = 5,
                                                                .pingpong = true,
                                                                .swapped = true,
                                                                .cluster_n = 2,
                                                                .store = gemm::StoreMode::staged}}}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace warpwright
