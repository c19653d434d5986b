// What a problem compiles into the kernel.
#include "ops/gemm/sm90/config.hpp"

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "ops/gemm/kinds.hpp"
#include "ops/gemm/problem.hpp"

namespace warpwright::gemm {
namespace {

// The reference walks the same list as the kernel, so only this test would see the two go wrong together.
TEST(Epilogue, TheBiasComesBeforeTheActivationAndTheAddendAfterIt) {
  const EpilogueSpec full = epilogue_of({.bias = true, .addend = true, .activation = Activation::gelu_tanh});
  EXPECT_THAT(full.steps, testing::ElementsAre(Step::alpha_bias, Step::activate, Step::add));
  EXPECT_EQ(full.activation, Nonlinearity::gelu_tanh);
  EXPECT_EQ(full.columns_in(), 1);

  const EpilogueSpec gated = epilogue_of({.activation = Activation::swiglu});
  EXPECT_THAT(gated.steps, testing::ElementsAre(Step::alpha, Step::gate, Step::none));
  EXPECT_EQ(gated.activation, Nonlinearity::silu);
  EXPECT_EQ(gated.columns_in(), 2);
}

TEST(KernelSource, IsSharedByTensorAndRowScalesAndByABiasAndAnAddend) {
  const auto text = [](const GemmProblem& problem) {
    return kernel_source({.tiling = {.cols = 128, .tile_k = 128}}, problem).text;
  };
  EXPECT_EQ(text({.dtype = DType::e4m3}),
            text({.dtype = DType::e4m3, .bias = true, .scaling = Scaling::row}));
  EXPECT_NE(text({.dtype = DType::e4m3}), text({.dtype = DType::e4m3, .scaling = Scaling::block}));
  EXPECT_EQ(text({.bias = true}), text({.addend = true}));
  EXPECT_NE(text({.bias = true}), text({}));
}

TEST(StoredConfig, ThatNamesARemovedOptionIsServedWithoutIt) {
  const GemmConfig config = test::kind_named("two_per_sm").config;
  Json released = config_to_json(config);
  released.erase("alternate_k");
  released["early_release"] = true;
  EXPECT_EQ(config_from_json(released), config);
}

TEST(UsualConfig, AlternatesOnlyInLargeProductsWhoseBitsMayDependOnTheBatch) {
  Task task{{.m = 4096, .n = 4096, .k = 4096}, test::h200()};
  const GemmConfig large = usual_config({.cluster_m = 2}, task);
  EXPECT_TRUE(large.alternate_k);
  task.options.batch_invariant = true;
  EXPECT_FALSE(usual_config(large.tiling, task).alternate_k);
  EXPECT_THAT(why_unfit(large, task).value_or(""), testing::HasSubstr("backwards"));
  EXPECT_FALSE(usual_config(large.tiling, {{.m = 512, .n = 28672, .k = 4096}, test::h200()}).alternate_k);
}

TEST(ScaleGrid, IgnoresTheStridesOfAxesThatShareAScale) {
  const auto strides = [](ScaleFormat scale) {
    const ScaleGrid grid = scale_grid({.row_stride = 3, .k_stride = 5}, {Element::e4m3, scale});
    return std::pair<int, int>(grid.row_stride, grid.k_stride);
  };
  EXPECT_EQ(strides(kTensorScale), std::pair(0, 0));
  EXPECT_EQ(strides(kRowScales), std::pair(3, 0));
  EXPECT_EQ(strides(kSquareBlockScales), std::pair(3, 5));
}

}  // namespace
}  // namespace warpwright::gemm
