// Every operator against the float64 reference, on a GPU.
#include "ops/mhc/testbed.hpp"
#include "support/gpu.hpp"

namespace warpwright::mhc {
namespace {

class MhcKernel : public test::OnHopper, public testing::WithParamInterface<MhcOperator> {
 protected:
  // Forward and backward, with the default config or with every candidate.
  void expect_right(std::int64_t tokens, std::int64_t hidden, int streams, DType dtype,
                    TestbedOptions options = {}, bool every_candidate = false) {
    options.rotate = false;
    for (const bool backward : {false, true}) {
      const MhcProblem problem = canonical({GetParam(), backward, tokens, hidden, streams, dtype});
      Testbed testbed(problem, device(), options, stream());
      std::vector<Config> configs = candidates(problem, device());
      if (!every_candidate) configs.resize(1);
      for (const Config& config : configs) {
        const measure::Call run = testbed.candidate(config).prepare();
        testbed.reset(stream());
        run(0, stream());
        EXPECT_EQ(testbed.verify(stream()).value_or(""), "")
            << describe(problem) << ": " << describe(config, problem);
      }
    }
  }
};

TEST_P(MhcKernel, TakesSmallAndOddTokenCounts) {
  for (const std::int64_t tokens : {1, 3, 17, 100, 513, 1001}) expect_right(tokens, 328, 4, DType::bf16);
}

TEST_P(MhcKernel, TakesAnyHiddenSize) {
  for (const std::int64_t hidden : {8, 64, 2880, 4096, 7168}) expect_right(777, hidden, 4, DType::bf16);
}

TEST_P(MhcKernel, TakesMoreSlabsThanTheGpuHasSms) { expect_right(520, 34000, 2, DType::bf16); }

TEST_P(MhcKernel, TakesTwoFourAndEightStreamsWithTheOptionalTensors) {
  for (const int streams : {2, 4, 8}) {
    for (const std::int64_t tokens : {5, 2501})
      expect_right(tokens, 1096, streams, DType::bf16, {.with_optional = true});
  }
}

TEST_P(MhcKernel, TakesFp16) {
  for (const int streams : {2, 4, 8}) {
    for (const std::int64_t tokens : {5, 601})
      expect_right(tokens, 520, streams, DType::fp16, {.with_optional = true});
  }
}

TEST_P(MhcKernel, FollowsTheConstants) {
  // 60 rounds are more than Sinkhorn's backward pass remembers at once.
  for (const int iterations : {1, 2, 60}) {
    const MhcConstants constants{0.3F, 0.1F, 0.01F, 1.5F, iterations};
    expect_right(600, 72, 4, DType::bf16, {.constants = constants});
  }
}

TEST_P(MhcKernel, IsRightWithEveryCandidate) {
  for (const std::int64_t tokens : {37, 5003}) expect_right(tokens, 2888, 4, DType::bf16, {}, true);
}

TEST_P(MhcKernel, IsRightOnFewerSms) {
  for (const bool backward : {false, true}) {
    for (const std::int64_t tokens : {37, 601}) {
      const MhcProblem problem = canonical({GetParam(), backward, tokens, 1096});
      Testbed testbed(problem, device(), {.with_optional = true, .rotate = false}, stream());
      for (const int limit : {0, 2, 11}) {
        const measure::Call run = testbed.planned({.sm_limit = limit, .beside_collectives = true}).prepare();
        testbed.reset(stream());
        run(0, stream());
        EXPECT_EQ(testbed.verify(stream()).value_or(""), "") << describe(problem) << " on " << limit;
      }
    }
  }
}

class MhcExchange : public test::OnHopper {};

// The slabs are launched three at a time, so that all but the last wait in vain for the others.
TEST_F(MhcExchange, BlocksThatNeverMeetGiveTheSameBits) {
  for (const auto& [streams, hidden] : {std::pair(4, 8456), std::pair(2, 1096)}) {
    const MhcProblem problem{MhcOperator::step, false, 531, hidden, streams};
    Testbed testbed(problem, device(), {.with_optional = true, .rotate = false}, stream());
    std::vector<std::vector<std::byte>> results;
    for (const int limit : {0, 3}) {
      const Runner runner(problem, default_config(problem, device()), device(), limit);
      const gpu::Buffer workspace(runner.workspace_bytes());
      testbed.reset(stream());
      runner.launch(testbed.arguments(0), workspace.data(), stream());
      EXPECT_EQ(testbed.verify(stream()).value_or(""), "") << describe(problem) << " on " << limit;
      std::vector<std::byte>& copy = results.emplace_back(bytes(problem, Tensor::y));
      gpu::copy_and_wait(copy.data(), testbed.arguments(0).out.u, copy.size(), stream());
    }
    EXPECT_TRUE(results[0] == results[1]) << describe(problem);
  }
}

TEST_P(MhcKernel, ReachesPastTwoToThe31Elements) {
  if (gpu::free_memory_bytes() < std::size_t{32} << 30) GTEST_SKIP() << "needs 32 GiB of free GPU memory";
  expect_right(75000, 7168, 4, DType::bf16);
}

INSTANTIATE_TEST_SUITE_P(, MhcKernel, testing::ValuesIn(all_operators().begin(), all_operators().end()),
                         [](const auto& info) { return std::string(name(info.param)); });

}  // namespace
}  // namespace warpwright::mhc
