#include "base/problem.hpp"

#include <nlohmann/json.hpp>

#include "base/problem_json.hpp"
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
}

}  // namespace
}  // namespace warpwright
