// The same call gives the same bits: again, on two streams, in graphs, in a chain and in any batch.
#include "measure/data.hpp"
#include "measure/graph_timer.hpp"
#include "ops/gemm/kinds.hpp"
#include "ops/gemm/sm90/fit.hpp"
#include "ops/gemm/sm90/native.hpp"
#include "ops/gemm/testbed.hpp"
#include "ops/gemm/utility.hpp"
#include "ops/gemm/vendor/vendor.hpp"
#include "support/gpu.hpp"

namespace warpwright::gemm {
namespace {

using test::download;

class GpuRepeat : public test::OnHopper, public testing::WithParamInterface<test::Kind> {
 protected:
  static std::shared_ptr<const Runner> runner_for(const Task& task) {
    return make_native(GetParam().for_problem(task.problem), task);
  }
};

TEST_P(GpuRepeat, TwoStreamsAndGraphsGiveTheBitsOfALoneCall) {
  const Task task{{.m = 16, .n = 256, .k = 65536}, device()};
  const auto runner = runner_for(task);
  const gpu::OwnedStream other = gpu::make_stream();
  Testbed first(task, {.cold_weights = false}, stream());
  Testbed second(task, {.cold_weights = false, .alpha = 2}, other.get());
  std::vector<std::vector<u16>> alone;
  std::vector<gpu::Graph> graphs;
  const std::array<std::pair<Testbed*, Stream>, 2> sides{{{&first, stream()}, {&second, other.get()}}};
  for (const auto& [testbed, on] : sides) {
    testbed->reset(on);
    testbed->call(runner)(0, on);
    ASSERT_EQ(testbed->verify(on), std::nullopt);
    alone.push_back(download(testbed->output(), on));
    graphs.push_back(measure::graph_of(testbed->call(runner), 10, on));
  }
  for (int round = 0; round < 10; ++round) {
    for (int side = 0; side < 2; ++side) {
      const auto [testbed, on] = sides.at(side);
      gpu::set_bytes(testbed->output().data(), 0xFF, testbed->output().bytes(), on);
      gpu::replay(graphs[side], on);
      if (round % 2 == 0) testbed->call(runner)(0, on);
    }
    EXPECT_EQ(download(first.output(), stream()), alone[0]);
    EXPECT_EQ(download(second.output(), other.get()), alone[1]);
  }
}

// The check allows one rounding of the result, and so fails partial sums that were kept in 16 bits.
TEST_P(GpuRepeat, PartialSumsKeepFullPrecision) {
  const Task task{{.m = 64, .n = 4096, .k = 14336}, device()};
  Testbed testbed(task, {.cold_weights = false}, stream());
  testbed.reset(stream());
  testbed.call(runner_for(task))(0, stream());
  EXPECT_EQ(testbed.verify(stream()), std::nullopt);
}

TEST_P(GpuRepeat, AChainOfDependentLaunchesMatchesOneWithASyncAfterEach) {
  constexpr i64 kSize = 1024;
  constexpr int kLinks = 24;
  const Task task{{.m = kSize, .n = kSize, .k = kSize}, device()};
  const auto runner = runner_for(task);
  const gpu::Buffer workspace(runner->workspace_bytes());
  std::array<gpu::Buffer, 3> buffers;  // a fixed operand, and two that take turns as input and output
  for (gpu::Buffer& buffer : buffers) buffer = gpu::Buffer(kSize * kSize * 2);
  const auto reset = [&] {
    for (u64 i = 0; i < 3; ++i) {
      measure::fill_normal(device(),
                           {buffers.at(i).data(), Element::bf16, kSize * kSize, i == 0 ? 1.0F / 32 : 1.0F, i},
                           stream());
    }
  };
  // Each result is the next input, or the next weight.
  const measure::Call link = [&](int index, Stream on) {
    const void* fixed = buffers[0].data();
    const void* last = buffers.at(1 + index % 2).data();
    const bool as_weight = index % 3 == 0;
    runner->launch({.a = as_weight ? fixed : last,
                    .b = {as_weight ? last : fixed},
                    .d = buffers.at(2 - index % 2).data()},
                   workspace.data(), on);
  };
  reset();
  for (int index = 0; index < kLinks; ++index) {
    gpu::synchronize(stream());
    link(index, stream());
  }
  const std::vector<u16> careful = download(buffers[1], stream());
  ASSERT_LT(careful[0] & 0x7F80, 0x7F80);  // still a number

  const gpu::Graph chain = measure::graph_of(link, kLinks, stream());
  for (int round = 0; round < 5; ++round) {
    reset();
    gpu::replay(chain, stream());
    EXPECT_EQ(download(buffers[1], stream()), careful);
  }
}

INSTANTIATE_TEST_SUITE_P(, GpuRepeat,
                         testing::Values(test::kind_named("persistent"), test::kind_named("two_per_sm"),
                                         test::kind_named("cluster_split_small"),
                                         test::kind_named("cluster_split_staged"),
                                         test::kind_named("stream_k"), test::kind_named("stream_k_small"),
                                         test::kind_named("workspace_split")),
                         testing::PrintToStringParamName());

using GpuAlternation = test::OnHopper;

TEST_F(GpuAlternation, ChangesTheOrderOfTheSumsButNotWithMoreBlocksQueued) {
  const Task task{{.m = 4096, .n = 4096, .k = 1024}, device()};
  Testbed testbed(task, {.cold_weights = false}, stream());
  const auto output_of = [&](int waves, bool alternate_k) {
    testbed.reset(stream());
    const GemmConfig config{.tiling = {.cluster_m = 2}, .waves = waves, .alternate_k = alternate_k};
    testbed.call(make_native(config, task))(0, stream());
    EXPECT_EQ(testbed.verify(stream()), std::nullopt);
    return download(testbed.output(), stream());
  };
  const std::vector<u16> alternated = output_of(1, true);
  EXPECT_TRUE(alternated != output_of(1, false));
  EXPECT_TRUE(alternated == output_of(kMostWaves, true));
}

class GpuBatchInvariance : public test::OnHopper, public testing::WithParamInterface<GemmProblem> {};

TEST_P(GpuBatchInvariance, ARowHasTheSameBitsInAnyBatchUnderAnyAllowedConfig) {
  constexpr i64 kColumns = 520;
  Task task{GetParam(), device(), {.batch_invariant = true}};
  std::tie(task.problem.m, task.problem.n, task.problem.k) = std::tuple(257, kColumns, 4112);
  const Testbed testbed(task, {.cold_weights = false}, stream());
  std::vector<u16> first_row;
  int compared = 0;
  for (const test::Kind& kind : test::kinds()) {
    for (const i64 rows : {1, 2, 17, 257}) {
      task.problem.m = rows;
      GemmConfig config = kind.for_problem(task.problem);
      config.alternate_k = false;
      if (why_unfit(config, task)) continue;
      gpu::set_bytes(testbed.output().data(), 0xFF, testbed.output().bytes(), stream());
      make_native(config, task)->launch(testbed.arguments(0), nullptr, stream());
      std::vector<u16> row = download(testbed.output(), stream());
      row.resize(kColumns);
      if (compared++ == 0) first_row = row;
      EXPECT_EQ(row, first_row) << kind.name << " with " << rows << " rows";
    }
  }
  EXPECT_EQ(compared, 40);
}

INSTANTIATE_TEST_SUITE_P(, GpuBatchInvariance,
                         testing::Values(GemmProblem{},
                                         GemmProblem{.dtype = DType::e4m3, .scaling = Scaling::row},
                                         GemmProblem{.dtype = DType::e4m3, .scaling = Scaling::block}));

}  // namespace
}  // namespace warpwright::gemm
