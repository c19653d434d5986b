// What a decode step asks of a product: a folded norm, and weights that load early.
#include "measure/data.hpp"
#include "ops/gemm/search.hpp"
#include "ops/gemm/sm90/candidates.hpp"
#include "ops/gemm/sm90/precompiled.hpp"
#include "support/errors.hpp"
#include "support/testbeds.hpp"

namespace warpwright::gemm {
namespace {

TEST(FoldedNorm, IsRefusedWhereItCannotBeFolded) {
  for (const GemmProblem& problem : {GemmProblem{.m = 5, .n = 8, .k = 8, .norm = true},
                                     GemmProblem{.m = 3, .n = 8, .k = 2056, .norm = true},
                                     GemmProblem{.m = 1, .n = 8, .k = 12, .norm = true},
                                     GemmProblem{.m = 1, .n = 8, .k = 8, .layout = Layout::nn, .norm = true}})
    EXPECT_THAT([&] { GemmPlan{problem}; }, test::RefusesWith("a folded norm needs"));
}

TEST(ConstantB, IsDroppedWhereNoKernelWouldGainByIt) {
  EXPECT_TRUE(canonical({.m = 64, .n = 8, .k = 8, .constant_b = true}).constant_b);
  for (const GemmProblem& problem :
       {GemmProblem{.m = 65, .n = 8, .k = 8, .constant_b = true},
        GemmProblem{
            .m = 8, .n = 8, .k = 8, .activation = Activation::swiglu, .experts = 2, .constant_b = true},
        GemmProblem{.m = 8, .n = 8, .k = 8, .activation = Activation::gelu, .constant_b = true}})
    EXPECT_FALSE(canonical(problem).constant_b) << describe(problem);
}

class GpuChained : public test::OnHopper {
 protected:
  void expect_right(GemmProblem problem, const std::function<std::vector<GemmConfig>(const Task&)>& configs) {
    problem.constant_b = true;
    const Task task{canonical(problem), device()};
    Testbed testbed(task, {.cold_weights = false}, stream());
    measure::Comparison comparison(testbed, stream());
    std::vector<measure::Candidate> all;
    for (const GemmConfig& config : configs(task)) all.push_back(testbed.candidate(config));
    EXPECT_FALSE(comparison.add(all).empty()) << describe(problem);
    for (const measure::Result& result : comparison.results())
      EXPECT_EQ(result.failure, "") << describe(problem) << ": " << result.name;
  }

  static std::vector<GemmConfig> shipped(const Task& task) { return precompiled_configs(task); }
  static std::vector<GemmConfig> tuned(const Task& task) {
    return shortlist(task, usual_peaks(datasheet("h200")), 12);
  }
};

TEST_F(GpuChained, AFoldedNormIsRightForEveryRowCountAndARaggedK) {
  for (const int rows : {1, 2, 3, 4}) {
    expect_right({.m = rows, .n = 960, .k = 576, .bias = true, .parts = {576, 192, 192}, .norm = true},
                 shipped);
    expect_right(
        {.m = rows, .n = 40000, .k = 1032, .activation = Activation::swiglu, .a = {2048}, .norm = true},
        shipped);
  }
  expect_right({.m = 3, .n = 50257, .k = 8, .d = {50264}, .norm = true}, shipped);
  for (const int rows : {1, 2, 4})
    expect_right({.m = rows, .n = 1200, .k = 8192 / rows, .norm = true}, tuned);
}

TEST_F(GpuChained, WeightsThatLoadEarlyGiveTheSameProduct) {
  expect_right({.m = 1, .n = 1024, .k = 1024, .addend = true}, shipped);
  expect_right({.m = 30, .n = 9000, .k = 6000, .addend = true}, tuned);
  expect_right({.m = 60, .n = 4096, .k = 200, .activation = Activation::geglu}, shipped);
}

TEST_F(GpuChained, ACapturedChainGivesTheBitsOfOneThatWaitsAfterEachLaunch) {
  constexpr std::int64_t kRows = 2;
  constexpr std::int64_t kWidth = 2048;
  const gpu::Buffer weights(2 * kWidth * kWidth);
  const gpu::Buffer x(2 * kRows * kWidth);
  const gpu::Buffer y(x.bytes());
  const PlanOptions ours{.backend = Backend::native, .workspace_limit = 0};
  const GemmPlan normed({.m = kRows, .n = kWidth, .k = kWidth, .norm = true, .constant_b = true}, ours);
  const GemmPlan added({.m = kRows, .n = kWidth, .k = kWidth, .addend = true, .constant_b = true}, ours);
  const NormPlan norm({kRows, kWidth});
  const RmsNorm scale{weights.data(), 1e-6F, 1};
  const auto chain = [&](const std::function<void()>& between) {
    for (int layer = 0; layer < 40; ++layer) {
      normed.launch({.a = x.data(), .b = {weights.data()}, .d = y.data(), .norm = scale}, {}, stream());
      between();
      if (layer % 2 == 0) norm.launch({y.data(), scale, y.data()}, stream());
      between();
      added.launch({.a = y.data(), .b = {weights.data()}, .c = x.data(), .d = x.data(), .beta = 1}, {},
                   stream());
      between();
    }
  };
  const auto result_of = [&](const std::function<void()>& run) {
    measure::fill_normal(device(), {weights.data(), Element::bf16, kWidth * kWidth, 0.02F, 1}, stream());
    measure::fill_normal(device(), {x.data(), Element::bf16, kRows * kWidth, 1, 2}, stream());
    gpu::synchronize(stream());
    run();
    return test::download(x, stream());
  };
  const auto wanted = result_of([&] { chain([&] { gpu::synchronize(stream()); }); });
  EXPECT_LT(wanted.front() & 0x7FFF, 0x7F80);  // finite
  const gpu::Graph graph = gpu::capture(stream(), [&] { chain([] {}); });
  for (int replay = 0; replay < 5; ++replay)
    EXPECT_EQ(result_of([&] { gpu::replay(graph, stream()); }), wanted);
}

}  // namespace
}  // namespace warpwright::gemm
