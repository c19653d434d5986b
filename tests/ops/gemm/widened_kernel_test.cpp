// The kernel on 16-bit activations and narrower weights.
#include <numeric>

#include "ops/gemm/forced_kind.hpp"
#include "ops/gemm/planner.hpp"
#include "ops/gemm/sm90/precompiled.hpp"
#include "support/errors.hpp"

namespace warpwright {
namespace {

using enum DType;

constexpr PackedFormat kInt4 = PackedFormat::int4;
constexpr Packing kMxfp4{PackedFormat::mxfp4};
constexpr Activation kSwiglu = Activation::swiglu;

std::vector<GemmProblem> in_each_format(i64 m, i64 n, i64 k) {
  std::vector<GemmProblem> problems{{.packing = {kInt4}},
                                    {.packing = {kInt4, 32, fp16}},
                                    {.dtype = fp16, .packing = {kInt4, 64, bf16}},
                                    {.packing = kMxfp4},
                                    {.dtype = fp16, .packing = kMxfp4},
                                    {.b_dtype = e4m3},
                                    {.b_dtype = e4m3, .scaling = Scaling::block},
                                    {.dtype = fp16, .b_dtype = e4m3, .scaling = Scaling::row}};
  for (GemmProblem& problem : problems) {
    std::tie(problem.m, problem.n, problem.k) = std::tuple(m, n, k);
    problem = test::padded(problem);
  }
  return problems;
}

// clang-format off
std::vector<test::Kind> widening_kinds() {
  using enum gemm::StoreMode;
  return {
      {"one_consumer", {.tiling = {.cols = 24, .tile_k = 128, .stages = 3, .consumers = 1, .swapped = true,
                                   .store = direct}, .waves = 2, .prefetch_kib = 4096}},
      {"four_along_k", {.tiling = {.cols = 8, .tile_k = 512, .stages = 2, .consumers = 4, .swapped = true,
                                   .store = direct, .consumers_k = 4}}},
      {"two_by_two", {.tiling = {.cols = 16, .tile_k = 256, .consumers = 4, .swapped = true, .cluster_n = 2,
                                 .store = direct, .consumers_k = 2}}},
      {"cluster_split", {.tiling = {.cols = 8, .tile_k = 256, .stages = 5, .swapped = true, .cluster_k = 3,
                                    .store = direct, .consumers_k = 2}, .waves = 0}},
      {"stream_k", {.tiling = {.cols = 32, .tile_k = 256, .swapped = true, .stream_k = true, .store = direct,
                               .consumers_k = 2}}},
      {"wide", {.tiling = {.rows = 256, .cols = 104, .tile_k = 128, .stages = 3, .swapped = true, .cluster_m = 2,
                           .store = staged}}},
      {"trimmed", {.tiling = {.rows = 256, .cols = 64, .tile_k = 128, .swapped = true, .store = staged}}},
      {"held", {.tiling = {.rows = 192, .cols = 72, .tile_k = 128, .consumers = 3, .swapped = true}}},
  };
}
// clang-format on

TEST(NarrowWeights, AreRefusedWhereNoKernelCouldReadThem) {
  const auto refusal = [](const GemmProblem& problem, const char* text) {
    EXPECT_THAT([&] { GemmPlan{problem}; }, test::RefusesWith(text));
  };
  refusal({.m = 8, .n = 8, .k = 96, .packing = {kInt4, 48}}, "groups of 32, 64");
  refusal({.m = 8, .n = 8, .k = 128, .packing = {kInt4, 128, fp32}}, "bf16 or fp16 scales");
  refusal({.m = 8, .n = 8, .k = 128, .dtype = e4m3, .packing = kMxfp4}, "needs a 16-bit A");
  refusal({.m = 8, .n = 8, .k = 128, .b = {256}, .packing = kMxfp4}, "no type or strides");
  refusal({.m = 8, .n = 48, .k = 128, .activation = kSwiglu, .packing = kMxfp4}, "a multiple of 32");
  refusal({.m = 8, .n = 8, .k = 128, .layout = Layout::nn, .packing = kMxfp4}, "layout nt");
  refusal({.m = 8, .n = 8, .k = 128, .b_dtype = e5m2}, "with an e4m3 B");
}

TEST(NarrowWeights, HaveAUsualTileAndCandidatesAtEverySize) {
  for (const i64 tokens : {1, 9, 40, 100, 3000}) {
    for (GemmProblem problem : in_each_format(tokens, 96, 2880)) {
      for (const auto& [activation, experts] : {std::pair(Activation::none, 0), {kSwiglu, 0}, {kSwiglu, 7}}) {
        std::tie(problem.activation, problem.experts) = std::tuple(activation, experts);
        for (const bool batch_invariant : {false, true}) {
          const gemm::Task task{canonical(problem), test::h200(), {.batch_invariant = batch_invariant}};
          EXPECT_FALSE(gemm::candidates(task).empty()) << describe(task.problem);
          EXPECT_FALSE(gemm::precompiled_configs(task, gemm::Range::any).empty()) << describe(task.problem);
        }
      }
    }
  }
}

TEST(NarrowWeights, HaveAUsualTileThatIsBatchInvariantAndTakesAnyWidth) {
  for (const GemmProblem& problem : in_each_format(1, 5, 2880)) {
    const gemm::Task task{canonical(problem), test::h200(), {.batch_invariant = true}};
    EXPECT_FALSE(gemm::precompiled_configs(task, gemm::Range::any).empty()) << describe(task.problem);
  }
}

class GpuKernelWidened : public test::ForcedKind {};

TEST_P(GpuKernelWidened, IsRightInEachFormatOnRaggedShapes) {
  std::vector<GemmProblem> problems;
  for (const auto& [m, n, k] :
       {std::array{1, 5, 1376}, std::array{333, 1000, 2880}, std::array{13, 20008, 1560}})
    std::ranges::copy(in_each_format(m, n, k), std::back_inserter(problems));
  EXPECT_GE(expect_right(problems), 16);
  for (GemmProblem& problem : problems) problem.constant_b = true;
  EXPECT_GE(expect_right(problems, {.cold_weights = false, .odd_scale_strides = true}), 16);
}

TEST_P(GpuKernelWidened, IsRightWithEachEpilogueAndInParts) {
  std::vector<GemmProblem> problems;
  for (const GemmProblem& format :
       {GemmProblem{.packing = {kInt4}}, GemmProblem{.b_dtype = e4m3, .scaling = Scaling::block}}) {
    const auto add = [&](const GemmProblem& epilogue) {
      GemmProblem& problem = problems.emplace_back(epilogue);
      std::tie(problem.n, problem.k, problem.b_dtype, problem.scaling, problem.packing) =
          std::tuple(1120, 1536, format.b_dtype, format.scaling, format.packing);
    };
    add({.m = 50, .bias = true, .addend = true, .parts = {768, 200, 152}});
    add({.m = 50, .batch = 3, .bias = true, .activation = Activation::gelu});
    add({.m = 50, .bias = true, .activation = Activation::clamped_swiglu});
    add({.m = 50, .activation = kSwiglu, .parts = {560, 560}});
    add({.m = 3, .norm = true, .constant_b = true});
  }
  EXPECT_GE(expect_right(problems, {.cold_weights = false, .alpha = -4.0F, .beta = 0.5F}), 2);
}

INSTANTIATE_TEST_SUITE_P(, GpuKernelWidened, testing::ValuesIn(widening_kinds()),
                         testing::PrintToStringParamName());

class GpuKernelWidenedExperts : public test::ForcedKind {};

TEST_P(GpuKernelWidenedExperts, IsRightOnAnyRouting) {
  std::vector<GemmProblem> problems{
      {.bias = true, .packing = kMxfp4},
      {.bias = true, .activation = Activation::clamped_swiglu, .packing = kMxfp4},
      {.constant_b = true, .packing = {kInt4}},
      {.b_dtype = e4m3, .activation = kSwiglu, .scaling = Scaling::block},
      {.b_dtype = e4m3, .scaling = Scaling::row, .constant_b = true}};
  for (GemmProblem& problem : problems)
    std::tie(problem.m, problem.n, problem.k, problem.experts) = std::tuple(250, 416, 704, 5);
  for (const std::vector<int>& ends :
       {std::vector<int>{}, {0, 0, 250, 250, 250}, {0, 0, 0, 0, 0}, {100, 7, -3, 999, 4}})
    EXPECT_GE(expect_right(problems, {.cold_weights = false, .ends = ends}), 3)
        << testing::PrintToString(ends);
  // On each side of every trimmed width.
  std::vector<int> ends{8, 9, 16, 17, 24, 25, 32, 33, 40, 41, 48, 49, 64, 65};
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  for (GemmProblem& problem : problems) std::tie(problem.m, problem.experts) = std::tuple(ends.back(), 14);
  EXPECT_GE(expect_right(problems, {.cold_weights = false, .ends = ends}), 3);
  // Fewer tiles than SMs, and several for each.
  for (const auto& [m, experts] : {std::pair(4, 32), {700, 30}}) {
    for (GemmProblem& problem : problems)
      std::tie(problem.m, problem.n, problem.k, problem.experts) = std::tuple(m, 2880, 2880, experts);
    EXPECT_GE(expect_right(problems), 3) << m;
  }
}

INSTANTIATE_TEST_SUITE_P(, GpuKernelWidenedExperts,
                         testing::Values(widening_kinds()[0], widening_kinds()[1], widening_kinds()[2],
                                         widening_kinds()[5], widening_kinds()[6]),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace warpwright
