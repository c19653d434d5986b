// The public API on a GPU.
#include <thread>

#include "gpu/driver.hpp"
#include "ops/gemm/problem.hpp"
#include "ops/gemm/testbed.hpp"
#include "ops/gemm/utility.hpp"
#include "support/errors.hpp"
#include "support/folders.hpp"
#include "support/gpu.hpp"
#include "tune/counters.hpp"
#include "tune/store.hpp"
#include "warpwright/gemm.hpp"

namespace warpwright {
namespace {

using gemm::Testbed;
using test::download;
using test::RefusesWith;

class GpuPlan : public test::OnHopper {
 protected:
  GpuPlan() { ::setenv("WARPWRIGHT_STORE", store_.path().c_str(), 1); }

  static gemm::Task task(const GemmProblem& problem) { return {canonical(problem), device()}; }

  static void launch(const GemmPlan& plan, const Testbed& testbed, const GemmArguments& arguments,
                     Stream on) {
    plan.launch(arguments, {testbed.workspace().data(), testbed.workspace().bytes()}, on);
  }

  void expect_right(const GemmProblem& problem, const PlanOptions& options) {
    Testbed testbed(task(problem), {.cold_weights = false, .alpha = 0.75F, .beta = -2}, stream());
    const GemmPlan plan(problem, options);
    testbed.reset(stream());
    launch(plan, testbed, testbed.arguments(0), stream());
    EXPECT_EQ(testbed.verify(stream()), std::nullopt) << describe(problem) << " on " << plan.describe();
  }

  [[nodiscard]] std::size_t records() const { return tune::Store(store_.path()).entries().size(); }

  test::TemporaryFolder store_;
};

TEST_F(GpuPlan, AnySizeTypeAndEpilogueWorksThroughSomeKernel) {
  const GemmProblem fused{.m = 300, .n = 528, .k = 200, .bias = true, .addend = true};
  std::vector<GemmProblem> problems(6, fused);
  problems[1].activation = Activation::swiglu;
  problems[2].parts = {7, 301, 220};
  problems[3].out_dtype = DType::fp32;
  problems[4].batch = 3;
  problems[4].activation = Activation::gelu;
  problems[4].layout = Layout::tn;
  problems[5].addend = false;
  problems[5].activation = Activation::silu;
  problems.insert(problems.end(),
                  {{.m = 1, .n = 105, .k = 107},
                   {.m = 5, .n = 50257, .k = 768},
                   {.m = 33, .n = 65, .k = 129, .dtype = DType::fp32, .layout = Layout::nn, .bias = true},
                   {.m = 64, .n = 64, .k = 256, .dtype = DType::tf32, .layout = Layout::tt},
                   {.m = 9, .n = 17, .k = 8, .batch = 4, .dtype = DType::fp16, .b = {.batch = 0}}});
  for (const GemmProblem& problem : problems) {
    expect_right(problem, {});
    expect_right(problem, {.backend = Backend::cublaslt, .workspace_limit = 100 << 10});
  }
  expect_right({.m = 5, .n = 50257, .k = 768}, {.backend = Backend::native});
  expect_right({.m = 16, .n = 1, .k = 7200000}, {.backend = Backend::native});
  expect_right({.m = 700, .n = 900, .k = 512}, {.backend = Backend::native, .sm_limit = 7});
  EXPECT_THAT([] { GemmPlan({.m = 1, .n = 105, .k = 107}, {.backend = Backend::native}); },
              RefusesWith("row stride 107"));
}

TEST_F(GpuPlan, BesideCollectivesBlocksQueueAndAreRight) {
  const PlanOptions options{.backend = Backend::native, .beside_collectives = true};
  for (const GemmProblem& problem : {GemmProblem{.m = 8200, .n = 8192, .k = 640, .addend = true},
                                     GemmProblem{.m = 9000, .n = 4096, .k = 256, .experts = 8}}) {
    EXPECT_THAT(GemmPlan(problem, options).describe(), testing::HasSubstr("persistent4"));
    expect_right(problem, options);
  }
}

TEST_F(GpuPlan, EmptyProductsLaunchNothingAndNoKGivesTheOtherTerms) {
  for (const GemmProblem& empty : {GemmProblem{.m = 0, .n = 8, .k = 8}, GemmProblem{.m = 8, .n = 0, .k = 8},
                                   GemmProblem{.m = 8, .n = 8, .k = 8, .batch = 0}}) {
    GemmPlan(empty, {.backend = Backend::native, .tune = true}).launch({}, {}, stream());
  }
  expect_right({.m = 7, .n = 9, .k = 0, .bias = true, .addend = true}, {});
  EXPECT_EQ(records(), 0);
}

TEST_F(GpuPlan, AnOperandWithACoefficientOfZeroHasNoEffect) {
  const GemmProblem problem{.m = 64, .n = 64, .k = 64, .bias = true, .addend = true};
  const gpu::Buffer nans(std::size_t{64} * 64 * 2);
  gpu::set_bytes(nans.data(), 0xFF, nans.bytes(), stream());
  for (const Backend backend : {Backend::native, Backend::cublaslt}) {
    for (const float alpha : {0.0F, 1.0F}) {
      Testbed testbed(task(problem), {.cold_weights = false, .alpha = alpha, .beta = 1 - alpha}, stream());
      GemmArguments arguments = testbed.arguments(0);
      (alpha == 0 ? arguments.a : arguments.c) = nans.data();
      testbed.reset(stream());
      launch(GemmPlan(problem, {.backend = backend}), testbed, arguments, stream());
      EXPECT_EQ(testbed.verify(stream()), std::nullopt) << name(backend) << ", alpha " << alpha;
    }
  }
}

TEST_F(GpuPlan, EachMisalignedPointerFallsBackAfterTuning) {
  const GemmProblem problem{.m = 128, .n = 128, .k = 128, .bias = true};
  constexpr std::size_t kBytes = std::size_t{128} * 128 * 2;
  const GemmPlan plan(problem, {.tune = true});
  Testbed testbed(task(problem), {.cold_weights = false}, stream());
  const gpu::Buffer spare(kBytes + 2);
  std::byte* const shifted = spare.data() + 2;
  for (int operand = 0; operand < 4; ++operand) {
    GemmArguments arguments = testbed.arguments(0);
    if (operand < 3) {
      const void*& input = *std::array{&arguments.a, arguments.b.data(), &arguments.bias}.at(operand);
      gpu::copy_and_wait(shifted, input, operand == 2 ? 256 : kBytes, stream());
      input = shifted;
    } else {
      arguments.d = shifted;
    }
    const auto before = stats().fallbacks;
    testbed.reset(stream());
    launch(plan, testbed, arguments, stream());
    if (operand == 3) gpu::copy_and_wait(testbed.output().data(), shifted, kBytes, stream());
    EXPECT_EQ(testbed.verify(stream()), std::nullopt) << "operand " << operand;
    EXPECT_EQ(stats().fallbacks, before + 1);
    EXPECT_THAT(
        [&] { launch(GemmPlan(problem, {.backend = Backend::native}), testbed, arguments, stream()); },
        RefusesWith("aligned to only 2"));
  }
}

TEST_F(GpuPlan, TuningThenAccumulatingInPlaceAddsExactlyOnceAndLaterPlansHit) {
  const GemmProblem problem{.m = 64, .n = 256, .k = 512, .addend = true};
  Testbed testbed(task(problem), {.cold_weights = false}, stream());
  GemmArguments arguments = testbed.arguments(0);
  testbed.reset(stream());
  gpu::copy_and_wait(arguments.d, arguments.c, std::size_t{64} * 256 * 2, stream());
  arguments.c = arguments.d;
  launch(GemmPlan(problem, {.tune = true}), testbed, arguments, stream());
  EXPECT_EQ(testbed.verify(stream()), std::nullopt);
  EXPECT_EQ(records(), 2);

  const Stats before = stats();
  const auto generation = plan_generation();
  launch(GemmPlan(problem, {.tune = true}), testbed, arguments, stream());
  expect_right({.m = 50, .n = 256, .k = 512, .addend = true}, {});
  EXPECT_EQ(plan_generation(), generation);
  EXPECT_EQ(stats().hits, before.hits + 1);
  EXPECT_EQ(stats().neighbours, before.neighbours + 1);
  EXPECT_EQ(stats().compilations, before.compilations);
}

TEST_F(GpuPlan, AFirstCallUnderCaptureIsRecordedAndReplays) {
  const GemmProblem problem{.m = 48, .n = 1096, .k = 520};
  for (const Backend backend : {Backend::automatic, Backend::native, Backend::cublaslt}) {
    Testbed testbed(task(problem), {.cold_weights = false}, stream());
    gpu::synchronize(stream());
    const gpu::OwnedStream unseen = gpu::make_stream();
    const auto misses = stats().misses;
    CUgraph captured = nullptr;
    CUgraphExec executable = nullptr;
    gpu::check(gpu::driver().cuStreamBeginCapture(unseen.get(), CU_STREAM_CAPTURE_MODE_GLOBAL), "capturing");
    launch(GemmPlan(problem, {.backend = backend}), testbed, testbed.arguments(0), unseen.get());
    gpu::check(gpu::driver().cuStreamEndCapture(unseen.get(), &captured), "capturing");
    gpu::check(gpu::driver().cuGraphInstantiateWithFlags(&executable, captured, 0), "instantiating");
    gpu::driver().cuGraphDestroy(captured);
    const gpu::Graph graph(executable);
    testbed.reset(stream());
    gpu::replay(graph, stream());
    EXPECT_EQ(testbed.verify(stream()), std::nullopt) << name(backend);
    EXPECT_EQ(stats().misses, misses + 1);
  }
  EXPECT_EQ(records(), 0);
}

TEST_F(GpuPlan, AThreadWithNoContextCanPlanAndLaunch) {
  const GemmProblem problem{.m = 24, .n = 72, .k = 136};
  Testbed testbed(task(problem), {.cold_weights = false}, stream());
  for (const Backend backend : {Backend::native, Backend::cublaslt}) {
    testbed.reset(stream());
    std::thread([&] {
      launch(GemmPlan(problem, {.backend = backend}), testbed, testbed.arguments(0), stream());
    }).join();
    EXPECT_EQ(testbed.verify(stream()), std::nullopt);
  }
}

TEST_F(GpuPlan, TheCallersOwnContextAndItsNullStreamAreKept) {
  const gpu::SharedLibrary& library = gpu::driver().library;
  WARPWRIGHT_IMPORT(cuCtxCreate);
  WARPWRIGHT_IMPORT(cuCtxDestroy);
  const GemmProblem problem{.m = 24, .n = 72, .k = 136};
  const GemmPlan earlier(problem, {.backend = Backend::native});
  CUcontext own = nullptr;
  gpu::check(cuCtxCreate(&own, nullptr, 0, 0), "creating a context");
  {
    Testbed testbed(task(problem), {.cold_weights = false}, nullptr);
    for (const GemmPlan& plan : {earlier, GemmPlan(problem, {.backend = Backend::cublaslt})}) {
      testbed.reset(nullptr);
      launch(plan, testbed, testbed.arguments(0), nullptr);
      EXPECT_EQ(testbed.verify(nullptr), std::nullopt) << plan.describe();
    }
  }
  gpu::check(cuCtxDestroy(own), "destroying a context");
  expect_right(problem, {.backend = Backend::cublaslt});
}

TEST_F(GpuPlan, OursServesWhereCublasLtHasNoRoomAndIsTunedOnce) {
  const GemmProblem problem{.m = 2, .n = 4096, .k = 64, .activation = Activation::swiglu};
  expect_right(problem, {.workspace_limit = 1024});
  expect_right(problem, {.tune = true, .workspace_limit = 1024});
  const auto generation = plan_generation();
  expect_right(problem, {.tune = true, .workspace_limit = 1024});
  EXPECT_EQ(plan_generation(), generation);
  EXPECT_EQ(records(), 1);
}

TEST_F(GpuPlan, OneThreadCanAlternateBetweenDevices) {
  if (gpu::device_count() < 2) GTEST_SKIP() << "needs two GPUs";
  const GemmProblem problem{.m = 16, .n = 256, .k = 8192};
  for (const int ordinal : {1, 0, 1}) {
    const GemmPlan plan(problem, {.device = ordinal, .backend = Backend::native});
    const gpu::DeviceScope scope(ordinal);
    const gpu::OwnedStream own = gpu::make_stream();
    Testbed testbed({problem, gpu::device(ordinal)}, {.cold_weights = false}, own.get());
    testbed.reset(own.get());
    launch(plan, testbed, testbed.arguments(0), own.get());
    EXPECT_EQ(testbed.verify(own.get()), std::nullopt);
  }
}

TEST_F(GpuPlan, BadArgumentsAreRefusedBeforeAnyLaunchOrRecord) {
  const GemmProblem problem{.m = 8, .n = 16, .k = 8, .addend = true, .activation = Activation::swiglu};
  const Testbed testbed(task(problem), {.cold_weights = false}, stream());
  const GemmPlan plan(problem, {.backend = Backend::cublaslt});
  EXPECT_THAT([&] { plan.launch(testbed.arguments(0), {}, stream()); }, RefusesWith("bytes of workspace"));
  EXPECT_THAT([&] { plan.launch({.d = testbed.output().data()}, {}, stream()); }, RefusesWith("A is 0x0"));
  EXPECT_THAT([&] { GemmPlan(problem, {.device = 99, .tune = true}); }, RefusesWith("no GPU 99"));
  EXPECT_THAT([] { GemmPlan({.m = 8, .n = 8, .k = 8, .dtype = DType::e4m3}, {.tune = true}); },
              RefusesWith("multiples of 16 bytes"));
  EXPECT_EQ(records(), 0);
}

}  // namespace
}  // namespace warpwright
