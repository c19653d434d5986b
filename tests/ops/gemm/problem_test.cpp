#include "ops/gemm/problem.hpp"

#include <array>
#include <nlohmann/json.hpp>

#include "ops/gemm/problem_json.hpp"
#include "support/errors.hpp"

namespace warpwright {
namespace {

using test::RefusesWith;

auto validating(const GemmProblem& problem) {
  return [problem] { validate(problem); };
}

TEST(Problem, RefusalsNameTheValues) {
  EXPECT_THAT(validating({.m = -3, .n = 8, .k = 8}), RefusesWith("m = -3"));
  EXPECT_THAT(validating({.m = 1, .n = 8, .k = 1LL << 31}), RefusesWith("k = 2147483648"));
  EXPECT_THAT(validating({.m = 4, .n = 8, .k = 16, .a = {.row = 15}}), RefusesWith("stride of only 15"));
  EXPECT_THAT(validating({.m = 4, .n = 8, .k = 8, .out_dtype = DType::fp16}), RefusesWith("not fp16"));
  EXPECT_THAT(validating({.m = 4, .n = 7, .k = 8, .activation = Activation::swiglu}), RefusesWith("not 7"));
  EXPECT_THAT(validating({.m = 4, .n = 8, .k = 8, .parts = {4, 3}}), RefusesWith("(4, 3, 0)"));
  EXPECT_THAT(validating({.m = 4, .n = 8, .k = 8, .batch = 2, .d = {.batch = 0}}), RefusesWith("overlap"));
  EXPECT_THAT([] { parse_dtype("half"); }, RefusesWith("'half'; use bf16"));
}

TEST(Problem, ScalesAndExpertsAreRefusedWhereTheyMeanNothing) {
  EXPECT_THAT(validating({.scaling = Scaling::row}), RefusesWith("row scales need 8-bit inputs, not bf16"));
  EXPECT_THAT(validating({.dtype = DType::int8, .b_dtype = DType::e4m3}), RefusesWith("only e4m3 and e5m2"));
  EXPECT_THAT(validating({.dtype = DType::e4m3, .out_dtype = DType::e4m3}), RefusesWith("output, not e4m3"));
  EXPECT_THAT(validating({.dtype = DType::e4m3, .scaling = Scaling::block, .fast_accumulation = true}),
              RefusesWith("tensor or row scales"));
  EXPECT_THAT(validating({.addend = true, .experts = 4}), RefusesWith("no addend"));
  EXPECT_THAT(validating({.experts = -1}), RefusesWith("experts is -1"));
}

TEST(Problem, InterleavedBatchesAreSizedByTheirTrueExtent) {
  const GemmProblem heads{.m = 10, .n = 64, .k = 8, .batch = 4, .d = {.row = 256, .batch = 64}};
  validate(heads);
  EXPECT_EQ(storage_d(heads).extent(), 10 * 256);
}

TEST(Problem, SpellingsOfOneProblemShareACanonicalForm) {
  const GemmProblem plain{.m = 1, .n = 8, .k = 16};
  GemmProblem spelled = plain;
  spelled.out_dtype = DType::bf16;
  spelled.a = {.row = 999, .batch = 5};
  spelled.b.row = 16;
  spelled.c.row = 77;
  EXPECT_EQ(canonical(spelled), plain);
}

TEST(Problem, SurvivesJson) {
  const GemmProblem problem{.m = 3,
                            .n = 24,
                            .k = 16,
                            .dtype = DType::fp16,
                            .out_dtype = DType::fp32,
                            .bias = true,
                            .addend = true,
                            .activation = Activation::gelu,
                            .parts = {8, 8, 8},
                            .a = {.row = 32},
                            .d = {.batch = 512}};
  EXPECT_EQ(problem_from_json(problem_to_json(problem)), problem);
  const GemmProblem scaled{.dtype = DType::e5m2,
                           .b_dtype = DType::e4m3,
                           .scaling = Scaling::row,
                           .fast_accumulation = true,
                           .experts = 8};
  EXPECT_EQ(problem_from_json(problem_to_json(scaled)), scaled);
  EXPECT_EQ(describe(scaled), "0x0x0 nt e5m2*e4m3 row-scaled fast experts=8");
}

TEST(Formats, EachOperandHasItsOwnElementAndScales) {
  const GemmProblem mixed{.dtype = DType::e5m2, .b_dtype = DType::e4m3, .scaling = Scaling::block};
  EXPECT_EQ(a_format(mixed), (OperandFormat{Element::e5m2, {Element::fp32, 1, 128}}));
  EXPECT_EQ(b_format(mixed), (OperandFormat{Element::e4m3, {Element::fp32, 128, 128}}));
  EXPECT_EQ(b_format({.dtype = DType::int8}).scale, kTensorScale);
  EXPECT_FALSE(b_format({.dtype = DType::fp16}).scaled());
  EXPECT_EQ(row_bytes(b_format(mixed), 48), 48);
  EXPECT_EQ(row_bytes(a_format({.dtype = DType::tf32}), 48), 192);
}

TEST(Formats, ScalesLieInRunsOfWhole16Bytes) {
  const auto laid_out = [](ScaleFormat scale) {
    const ScaleLayout at = scale_layout({Element::e4m3, scale}, resolve_strides(301, 1100, 2, {}));
    return std::array{at.rows, at.blocks, at.row_stride, at.k_stride, at.batch_stride};
  };
  EXPECT_THAT(laid_out(kTensorScale), testing::ElementsAre(1, 1, 1, 0, 4));
  EXPECT_THAT(laid_out(kRowScales), testing::ElementsAre(301, 1, 1, 0, 304));
  EXPECT_THAT(laid_out(kRowBlockScales), testing::ElementsAre(301, 9, 1, 304, 9 * 304));
  EXPECT_THAT(laid_out(kSquareBlockScales), testing::ElementsAre(3, 9, 12, 1, 36));
}

}  // namespace
}  // namespace warpwright
