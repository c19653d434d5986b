// Everything about planning that needs no GPU.
#include <rapidcheck.h>

#include <filesystem>
#include <map>
#include <ranges>

#include "gpu/cubin_cache.hpp"
#include "ops/mhc/op.hpp"
#include "support/errors.hpp"
#include "support/folders.hpp"

namespace warpwright::mhc {
namespace {

using test::RefusesWith;

const gpu::Device kH200{0, "NVIDIA H200", 90, 132, 232448, 60 << 20};
constexpr MhcProblem kStep{MhcOperator::step, false, 4096, 7168};

TEST(MhcProblem, BadSizesAndTypesAreRefusedByName) {
  const auto planning = [](MhcProblem problem) { return [=] { return MhcPlan(problem); }; };
  EXPECT_THAT(planning({.tokens = 1, .hidden = 100}), RefusesWith("hidden size is 100"));
  EXPECT_THAT(planning({.tokens = 1, .hidden = 0}), RefusesWith("hidden size is 0"));
  EXPECT_THAT(planning({.tokens = -1, .hidden = 8}), RefusesWith("token count is -1"));
  EXPECT_THAT(planning({.tokens = 1, .hidden = 8, .streams = 3}), RefusesWith("3 streams"));
  EXPECT_THAT(planning({.tokens = 1, .hidden = 8, .dtype = DType::fp32}), RefusesWith("streams are fp32"));
  EXPECT_THAT(planning({.tokens = 1 << 30, .hidden = 1 << 20}), RefusesWith("2^38"));
  EXPECT_THAT([] { return MhcPlan(kStep, {.backend = Backend::cublaslt}); }, RefusesWith("cublaslt backend"));
}

TEST(MhcProblem, BadArgumentsAreRefusedByName) {
  alignas(16) std::array<char, 32> memory{};
  MhcProblem problem{MhcOperator::pre_mix, false, 1, 8};
  MhcArguments arguments{.in = {.x = memory.data(), .pre = memory.data()}};
  const auto check = [&] { validate(problem, arguments); };
  EXPECT_THAT(check, RefusesWith("out.u, which is null"));
  arguments.out.u = &memory[2];
  EXPECT_THAT(check, RefusesWith("out.u aligned to 16 bytes"));
  arguments.out.u = memory.data();
  EXPECT_NO_THROW(check());
  problem.backward = true;
  EXPECT_THAT(check, RefusesWith("d_in.x, which is null"));
  arguments.constants.iterations = 0;
  EXPECT_THAT(check, RefusesWith("iterations is 0"));
  arguments.constants = {.norm_eps = -1};
  EXPECT_THAT(check, RefusesWith("norm_eps is -1"));
}

TEST(MhcProblem, OtherGpusAreRefused) {
  EXPECT_THAT([] { require_hopper({0, "NVIDIA L4", 89}); },
              testing::ThrowsMessage<std::runtime_error>(testing::HasSubstr("device 0 is NVIDIA L4")));
}

TEST(MhcProblem, TheFloorsCountEachStreamOnce) {
  const auto streams = [](MhcOperator op, bool backward) { return least_bytes({op, backward, 1, 8}) / 16; };
  EXPECT_EQ(streams(MhcOperator::step, false), 10);
  EXPECT_EQ(streams(MhcOperator::step, true), 15);
  EXPECT_EQ(streams(MhcOperator::project, true), 8);
  EXPECT_EQ(streams(MhcOperator::post_mix, true), 14);
  EXPECT_EQ(streams(MhcOperator::expand, true), 5);
}

TEST(MhcProblem, AStepKeepsFewBytesAToken) { EXPECT_EQ(bytes(kStep, Tensor::saved) / kStep.tokens, 116); }

TEST(MhcConfig, EveryCandidateFitsAndCoversItsProblem) {
  EXPECT_TRUE(rc::check([] {
    const MhcProblem problem =
        canonical({*rc::gen::elementOf(std::vector(all_operators().begin(), all_operators().end())),
                   *rc::gen::arbitrary<bool>(), *rc::gen::inRange(1, 20000),
                   8 * *rc::gen::inRange<std::int64_t>(1, 6000), *rc::gen::element(2, 4, 8)});
    gpu::Device device = kH200;
    device.sm_count = *rc::gen::element(16, 114, 132);
    for (const Config& config : candidates(problem, device)) {
      RC_ASSERT(!why_unfit(config, problem, device));
      if (!projects(problem.op)) continue;
      const SlabLaunch launch = slab_launch(problem, config, device);
      RC_ASSERT(launch.slabs * config.boxes * kBoxColumns >= launch.columns);
      RC_ASSERT((launch.slabs - 1) * config.boxes * kBoxColumns < launch.columns);
      RC_ASSERT(launch.groups <= launch.tiles);
      RC_ASSERT(!config.exchange || launch.slabs * launch.groups <= device.sm_count);
    }
  }));
}

// The build checks only the kernels that ship, which these are not.
TEST(MhcConfig, KernelsUnderALimitCompileCleanly) {
  std::map<std::string, gpu::KernelSource> by_text;
  for (const MhcOperator op : all_operators()) {
    for (const int streams : {4, 8}) {
      for (const bool backward : {false, true}) {
        const MhcProblem problem = canonical({op, backward, 4096, 4096, streams});
        for (const auto& source : Needs(problem, default_config(problem, kH200), kH200).sources(true))
          if (source.name.find("slab") == std::string::npos) by_text.emplace(source.text, source);
      }
    }
  }
  const auto sources = std::views::values(by_text);
  EXPECT_THAT(gpu::obtain_cubins({sources.begin(), sources.end()}), testing::Each(""));
}

TEST(MhcConfig, DecodingTakesTwoLaunches) {
  MhcProblem problem = kStep;
  problem.tokens = 8;
  EXPECT_EQ(Needs(problem, default_config(problem, kH200), kH200).kernels.size(), 2);
  EXPECT_EQ(default_config(problem, kH200, true), default_config(kStep, kH200, true));
}

TEST(MhcStore, ServesWinnersAndTheirNeighbours) {
  const test::TemporaryFolder folder;
  std::filesystem::copy(test::fixtures_folder() / "mhc-store-v1", folder.path(),
                        std::filesystem::copy_options::recursive);
  const tune::Store store(folder.path());
  const Config stored{
      .threads = 128, .evict_first = false, .boxes = 3, .stages = 4, .lag = 3, .exchange = true};
  const auto choice = [&](std::int64_t tokens, bool backward = false) {
    const auto [origin, config] =
        tune::choose<Op>(store, {MhcOperator::step, backward, tokens, 7168}, kH200, false);
    return std::pair(origin, config == stored);
  };
  EXPECT_EQ(choice(4096), std::pair(tune::Origin::hit, true));
  EXPECT_EQ(choice(5000), std::pair(tune::Origin::neighbour, true));
  EXPECT_EQ(choice(32), std::pair(tune::Origin::miss, false));
  EXPECT_EQ(choice(4096, true), std::pair(tune::Origin::miss, false));

  tune::Record record = store.entries().at(0).record.value();
  record.result["config"].erase("decode");
  store.put(record);
  EXPECT_EQ(choice(4096), std::pair(tune::Origin::hit, true)) << "an absent member takes its default";
  record.result["config"]["stages"] = 8;
  store.put(record);
  EXPECT_EQ(choice(4096), std::pair(tune::Origin::miss, false)) << "too much shared memory";
  record.result["config"] = "nonsense";
  store.put(record);
  EXPECT_EQ(choice(4096), std::pair(tune::Origin::miss, false));
}

}  // namespace
}  // namespace warpwright::mhc
