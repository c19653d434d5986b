// How calls are served from a store, on described devices.
#include "ops/gemm/planner.hpp"

#include <gmock/gmock.h>

#include <set>

#include "base/files.hpp"
#include "gpu/cubin_cache.hpp"
#include "ops/gemm/kinds.hpp"
#include "ops/gemm/search.hpp"
#include "ops/gemm/sm90/precompiled.hpp"
#include "support/errors.hpp"
#include "support/folders.hpp"
#include "tune/search.hpp"

namespace warpwright::gemm {
namespace {

using Verdict = VendorWinner::Verdict;

Task linear(std::int64_t tokens, const PlanOptions& options = {}) {
  return {{.m = tokens, .n = 4096, .k = 4096}, test::h200(), options};
}

bool always(const gpu::KernelSource&) { return true; }
bool never(const gpu::KernelSource&) { return false; }

bool is_shipped(const gpu::KernelSource& source) {
  static const std::set<std::string> shipped = [] {
    std::set<std::string> texts;
    for (const KernelSpec& spec : precompiled_kernels()) texts.insert(kernel_source(spec).text);
    return texts;
  }();
  return shipped.contains(source.text);
}

class PlannerTest : public testing::Test {
 protected:
  // Stores the model's pick as the winner. Its cubin is a stand-in, since nothing is launched.
  GemmConfig tune(const Task& task, Verdict verdict = Verdict::lost) {
    const GemmConfig config = shortlist(task, usual_peaks(datasheet("h200")), 1).at(0);
    gpu::write_cubin(store_.cubin_folder(), kernel_source(config, task.problem), "machine code");
    put_winners(
        store_, task,
        {NativeWinner{config, 10}, VendorWinner{LtAlgorithm{~0ULL, 2}, "theirs", 11, 0, 12, verdict}});
    return config;
  }

  test::TemporaryFolder folder_;
  tune::Store store_{folder_.path()};
};

TEST_F(PlannerTest, EachBackendGetsItsOwnWinner) {
  const GemmConfig ours = tune(linear(64), Verdict::won);
  const Choice automatic = choose(store_, linear(64), always);
  EXPECT_EQ(automatic.origin, tune::Origin::hit);
  EXPECT_EQ(automatic.config, std::nullopt);
  EXPECT_EQ(automatic.algorithm, (LtAlgorithm{~0ULL, 2}));
  EXPECT_EQ(choose(store_, linear(64, {.backend = Backend::native}), never).config, ours);

  tune(linear(64), Verdict::lost);
  EXPECT_EQ(choose(store_, linear(64), always).config, ours);
  EXPECT_EQ(choose(store_, linear(64, {.backend = Backend::cublaslt}), always).config, std::nullopt);
}

TEST_F(PlannerTest, WhatCublasLtLacksGetsAShippedKernelAtAnyTokenCount) {
  for (GemmProblem problem :
       std::vector<GemmProblem>{{.experts = 128},
                                {.activation = Activation::swiglu, .experts = 8},
                                {.dtype = DType::e4m3,
                                 .activation = Activation::swiglu,
                                 .scaling = Scaling::block,
                                 .experts = 256},
                                {.dtype = DType::e4m3, .bias = true, .scaling = Scaling::block}}) {
    for (const std::int64_t tokens : {1, 7, 17, 22, 31, 33, 131, 777, 9001}) {
      std::tie(problem.m, problem.n, problem.k) = std::tuple(tokens, 3072, 5120);
      const Choice choice = choose(store_, {problem, test::h200()}, is_shipped);
      EXPECT_TRUE(choice.config && is_shipped(kernel_source(*choice.config, problem))) << describe(problem);
    }
  }
}

TEST_F(PlannerTest, ExpertsWithManyRowsGetTallTiles) {
  for (const auto& [n, k] : {std::pair(2880, 2880), std::pair(4096, 14336), std::pair(2048, 768)}) {
    for (std::int64_t rows = 192; rows <= 2048; rows += 64) {
      for (const std::int64_t experts : {8, 32}) {
        const GemmProblem problem{.m = rows * experts, .n = n, .k = k, .experts = experts};
        const Choice choice = choose(store_, {problem, test::h200()}, is_shipped);
        EXPECT_GE(choice.config.value().tiling.rows, 128) << describe(problem);
      }
    }
  }
}

TEST_F(PlannerTest, ManyTokensOnFewWeightsGetNoSmallOrSplitTile) {
  for (const GemmProblem& problem :
       {GemmProblem{.m = 512, .n = 1024, .k = 4096}, GemmProblem{.m = 1024, .n = 1024, .k = 4096},
        GemmProblem{.m = 768, .n = 1024, .k = 8192}}) {
    const Tiling tiling =
        choose(store_, {problem, test::h200()}, is_shipped).config.value_or(GemmConfig{}).tiling;
    EXPECT_GE(tiling.swapped ? tiling.cols : tiling.rows, 128) << describe(problem);
    EXPECT_GT(tiling.rows * tiling.cols, 128 * 64) << describe(problem);
    EXPECT_EQ(tiling.cluster_k, 1) << describe(problem);
  }
  EXPECT_EQ(
      choose(store_, {{.m = 256, .n = 1024, .k = 4096}, test::h200()}, is_shipped).config.value().tiling.rows,
      64);
}

TEST_F(PlannerTest, AnyShippedKernelServesBeforeTheCompiler) {
  const Task narrow{{.m = 3, .n = 16, .k = 1 << 20, .dtype = DType::e4m3, .scaling = Scaling::block},
                    test::h200()};
  EXPECT_TRUE(is_shipped(kernel_source(choose(store_, narrow, is_shipped).config.value(), narrow.problem)));
  const Task wide{{.m = 1, .n = (1 << 24) + 256, .k = 16, .activation = Activation::swiglu}, test::h200()};
  EXPECT_TRUE(
      is_shipped(kernel_source(choose(store_, wide, is_shipped, false).config.value(), wide.problem)));
}

TEST_F(PlannerTest, EachActivationHasAShippedKernelWithOrWithoutABias) {
  for (const auto activation :
       {Activation::relu, Activation::gelu, Activation::gelu_tanh, Activation::silu}) {
    for (const std::int64_t tokens : {1, 16, 24, 50, 128, 200, 512, 1500, 8192}) {
      for (const auto& [n, k, dtype, bias] :
           {std::tuple(3072, 768, DType::bf16, true), std::tuple(16384, 4096, DType::fp16, false),
            std::tuple(5120, 1280, DType::bf16, false)}) {
        const Task task{{.m = tokens, .n = n, .k = k, .dtype = dtype, .bias = bias, .activation = activation},
                        test::h200()};
        const Choice choice = choose(store_, task, is_shipped);
        EXPECT_TRUE(choice.config && is_shipped(kernel_source(*choice.config, with_addend(task).problem)))
            << describe(task.problem);
        EXPECT_EQ(choice.with_addend, !bias);
      }
    }
  }
}

TEST_F(PlannerTest, AStoreWithoutItsKernelsIsNoWorseThanAnEmptyOne) {
  const Task grouped{{.m = 4000, .n = 1536, .k = 2048, .experts = 128}, test::h200()};
  for (const Task& task : {linear(16), grouped}) {
    const Choice empty = choose(store_, task, is_shipped);
    const std::vector<GemmConfig> configs = shortlist(task, usual_peaks(datasheet("h200")), kUsualBreadth);
    const GemmConfig missing = *std::ranges::find_if_not(
        configs, [&](const GemmConfig& config) { return is_shipped(kernel_source(config, task.problem)); });
    gpu::write_cubin(store_.cubin_folder(), kernel_source(missing, task.problem), "machine code");
    for (const Verdict verdict : {Verdict::alone, Verdict::lost}) {
      put_winners(store_, task,
                  {NativeWinner{missing, 10}, VendorWinner{LtAlgorithm{1}, "theirs", 15, 0, 15, verdict}});
      EXPECT_EQ(choose(store_, task, is_shipped).config, empty.config.value()) << describe(task.problem);
    }
  }
  EXPECT_EQ(choose(store_, linear(16), never).algorithm, LtAlgorithm{1});
}

TEST_F(PlannerTest, AProductThatCublasLtFailedOnIsTunedForThatVersion) {
  const GemmConfig config = tune(linear(64));
  std::filesystem::remove(store_.file_of(vendor_key(linear(64), cublaslt_version())));
  for (const std::size_t version : {cublaslt_version(), std::size_t{120000}}) {
    put_winners(store_, linear(64),
                {NativeWinner{.config = config, .time_us = 10, .failed_library = version}});
    EXPECT_EQ(is_tuned(find_winners(store_, linear(64)), linear(64)), version == cublaslt_version());
  }
}

TEST_F(PlannerTest, AnUnwritableStoreIsFoundBeforeAnySearch) {
  write_file_atomically(folder_.path() / "file", "");
  const tune::Store blocked(folder_.path() / "file" / "store");
  const auto search = [&] {
    ensure_tuned(blocked, linear(64),
                 []() -> std::vector<GemmConfig> { throw std::logic_error("searched"); });
  };
  EXPECT_THROW(search(), std::system_error);
  testing::internal::CaptureStderr();
  tune::tune_if_possible("a product", search);
  EXPECT_THAT(testing::internal::GetCapturedStderr(), testing::HasSubstr("Not a directory"));
}

TEST_F(PlannerTest, AnUntunedTokenCountGetsANeighboursWinner) {
  const std::array tuned{tune(linear(64)), tune(linear(128))};
  const Choice between = choose(store_, linear(100), always);
  EXPECT_EQ(between.origin, tune::Origin::neighbour);
  EXPECT_THAT(between.config, testing::Optional(testing::AnyOfArray(tuned)));
  EXPECT_EQ(choose(store_, linear(8192), always).origin, tune::Origin::miss);
}

TEST_F(PlannerTest, ABareProductsWinnerServesItWithAResidual) {
  const GemmConfig config = tune(linear(16));
  Task task = linear(16);
  task.problem.addend = true;
  const Choice choice = choose(store_, task, always);
  EXPECT_EQ(choice.origin, tune::Origin::neighbour);
  EXPECT_EQ(choice.config, config);
}

TEST_F(PlannerTest, ACallNeverWaitsForTheCompiler) {
  tune(linear(64));
  const auto compilations = gpu::compilation_count();
  for (const int tokens : {64, 60, 4096})
    EXPECT_EQ(choose(store_, linear(tokens), never).config, std::nullopt);
  EXPECT_EQ(gpu::compilation_count(), compilations);
}

TEST_F(PlannerTest, EverythingThatChangesAWinnerIsInTheKey) {
  std::vector<Task> tasks(25, linear(64));
  tasks[1].problem.layout = Layout::nn;
  tasks[2].problem.a.row = 8192;
  tasks[3].problem.b.row = 8192;
  tasks[4].problem.d.row = 8192;
  tasks[5].problem.out_dtype = DType::fp32;
  tasks[6].problem.dtype = DType::fp16;
  tasks[7].problem.bias = true;
  tasks[8].problem.addend = true;
  tasks[9].problem.activation = Activation::gelu;
  tasks[10].problem.parts = {2048, 2048};
  tasks[11].problem.batch = 2;
  tasks[12].options.sm_limit = 100;
  tasks[13].options.batch_invariant = true;
  tasks[14].options.workspace_limit = 0;
  tasks[19].problem.experts = 8;
  tasks[20].problem.experts = 16;
  for (std::size_t i = 21; i < 25; ++i) tasks[i].problem.dtype = DType::e4m3;
  tasks[22].problem.b_dtype = DType::e5m2;
  tasks[23].problem.scaling = Scaling::block;
  tasks[24].problem.fast_accumulation = true;
  tasks[15].device.name = "NVIDIA H100 80GB HBM3";
  tasks[16].device.sm_count = 114;
  tasks[17].problem.m = 65;
  tasks[18].problem.k = 4104;
  std::set<std::filesystem::path> files{store_.file_of(vendor_key(tasks[0], 1)),
                                        store_.file_of(vendor_key(tasks[0], 2))};
  for (const Task& task : tasks) files.insert(store_.file_of(native_key(task)));
  EXPECT_EQ(files.size(), tasks.size() + 2);
}

TEST_F(PlannerTest, TwoDevicesShareNoWinner) {
  tune(linear(64));
  Task second = linear(64);
  second.device = {
      .ordinal = 1, .name = "NVIDIA A100", .architecture = 80, .sm_count = 108, .smem_bytes = 163 << 10};
  for (int turn = 0; turn < 2; ++turn) {
    EXPECT_EQ(choose(store_, linear(64), always).origin, tune::Origin::hit);
    const Choice choice = choose(store_, second, always);
    EXPECT_TRUE(choice.origin == tune::Origin::miss && choice.fallback && !choice.config);
  }
  second.options.backend = Backend::native;
  EXPECT_THAT([&] { choose(store_, second, always); }, test::RefusesWith("NVIDIA A100 has 8.0"));
}

TEST_F(PlannerTest, OurWinnerOutlivesUpgradesAndTheVendorsDoesNot) {
  const GemmConfig ours = tune(linear(64), Verdict::won);
  const tune::Key current = vendor_key(linear(64), cublaslt_version());
  store_.put({vendor_key(linear(64), 120000), store_.find(current).value().result});
  std::filesystem::remove(store_.file_of(current));
  tune::Record record = store_.find(native_key(linear(64))).value();
  record.result["kernels"][0] = "an older source";
  store_.put(record);

  testing::internal::CaptureStderr();
  const Winners winners = find_winners(store_, linear(64));
  EXPECT_THAT(testing::internal::GetCapturedStderr(), testing::HasSubstr("its cublaslt_version is 120000"));
  EXPECT_FALSE(winners.vendor || winners.native.value().checked || is_tuned(winners, linear(64)));
  EXPECT_EQ(choose(store_, linear(64), always).config, ours);
}

TEST_F(PlannerTest, ARecordWithAnImpossibleConfigIsAMiss) {
  tune(linear(64));
  std::filesystem::remove(store_.file_of(vendor_key(linear(64), cublaslt_version())));
  for (const Json& stages : {Json(0), Json("many")}) {
    tune::Record record = store_.find(native_key(linear(64))).value();
    record.result["config"]["stages"] = stages;
    store_.put(record);
    EXPECT_EQ(choose(store_, linear(64), always).origin, tune::Origin::miss);
  }
}

// Written on an H200 by the first release. It must serve in every later one.
TEST(FirstStoreFormat, StillServes) {
  const tune::Store store(test::fixtures_folder() / "store-v1");
  EXPECT_EQ(describe(choose(store, linear(16), always).config.value()),
            "16x64x256 swapped s5 w1 direct cluster-split2 g128 evict pf8192");
  const Task gated{
      {.m = 16, .n = 28672, .k = 4096, .activation = Activation::swiglu, .parts = {14336, 14336}},
      test::h200()};
  EXPECT_EQ(choose(store, gated, always).origin, tune::Origin::hit);
  EXPECT_EQ(store.find(vendor_key(linear(4096), 130100)).value().result["verdict"], "won");
  EXPECT_NEAR(peaks_for(test::h200(), store.folder()).hbm_gb_per_s, 4533, 1);
}

TEST(FirstStoreFormat, StillServesScaledAndGroupedProducts) {
  const tune::Store store(test::fixtures_folder() / "scaled-store-v1");
  for (const GemmProblem& problem : std::vector<GemmProblem>{
           {.m = 16, .n = 4096, .k = 4096, .dtype = DType::e4m3, .scaling = Scaling::block},
           {.m = 4096,
            .n = 4096,
            .k = 4096,
            .dtype = DType::e4m3,
            .scaling = Scaling::row,
            .fast_accumulation = true},
           {.m = 256, .n = 1536, .k = 2048, .experts = 128}}) {
    EXPECT_EQ(choose(store, {problem, test::h200()}, always).origin, tune::Origin::hit) << describe(problem);
  }
}

TEST_F(PlannerTest, MissesAreRecordedOnce) {
  const std::filesystem::path file = folder_.path() / "misses.jsonl";
  ::setenv("WARPWRIGHT_MISSES", file.c_str(), 1);
  record_miss({.m = 1, .n = 2, .k = 8});
  record_miss({.m = 1, .n = 2, .k = 8});
  ::unsetenv("WARPWRIGHT_MISSES");
  EXPECT_EQ(read_file(file),
            R"({"warpwright_miss":1,"problem":{"m":1,"n":2,"k":8,"batch":1,"dtype":"bf16","layout":"nt"}})"
            "\n");
}

}  // namespace
}  // namespace warpwright::gemm
