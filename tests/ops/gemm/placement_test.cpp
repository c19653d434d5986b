// Which worker each cluster is.
#include "ops/gemm/sm90/placement.hpp"

#include <set>

#include "ops/gemm/kinds.hpp"
#include "ops/gemm/sm90/native.hpp"
#include "ops/gemm/testbed.hpp"
#include "support/gpu.hpp"

namespace warpwright::gemm {
namespace {

constexpr GemmConfig kSharingB{.tiling = {.cluster_m = 2}, .group_m = 8};
constexpr GemmConfig kSharingA{.tiling = {.cluster_n = 2}, .group_m = 8};
constexpr GemmProblem kLarge{.m = 4096, .n = 4096, .k = 4096};

Grid grid_for(const GemmConfig& config, const Task& task) {
  return grid_of(config, geometry_of({config.tiling, operands_of(task.problem)}), task.problem,
                 task.usable_sms() / 2);
}

std::optional<Placement> placed(const GemmConfig& config, const Task& task) {
  return placement_of(config, geometry_of({config.tiling, operands_of(task.problem)}), grid_for(config, task),
                      task);
}

TEST(Placement, GivesEveryWorkerToExactlyOneCluster) {
  std::set<i64> counts;
  for (GemmConfig config : {kSharingB, kSharingA}) {
    for (i64 rows = 1; rows <= 20; ++rows) {
      for (i64 columns = 1; columns <= 20; ++columns) {
        config.group_m = static_cast<int>(4 + columns % 7);
        const Task task{{.m = 256 * rows - 8, .n = 256 * columns, .k = 8192}, test::h200()};
        const auto placement = placed(config, task);
        if (!placement) continue;
        const i64 workers = grid_for(config, task).workers;
        const std::set<int> distinct(placement->worker_of.begin(), placement->worker_of.begin() + workers);
        EXPECT_EQ(std::ssize(distinct), workers);
        EXPECT_EQ(*distinct.rbegin(), workers - 1);
        counts.insert(workers);
      }
    }
  }
  EXPECT_EQ(*counts.begin(), 2);
  EXPECT_EQ(*counts.rbegin(), kTpcs);
}

TEST(Placement, LetsAGpcShareTheOperandThatIsNotMulticast) {
  // Where an H200 put the 64 clusters of a launch.
  const std::vector<std::vector<int>> gpcs{
      {0, 1, 2, 3, 4, 12, 20, 28}, {5, 13, 21, 29, 36, 43, 50, 57}, {11, 19, 27, 35, 42, 49, 56, 63}};
  const Task task{kLarge, test::h200()};
  for (const GemmConfig& config : {kSharingB, kSharingA}) {
    const Placement placement = placed(config, task).value();
    const PatchOrder order = schedule_of(config, grid_for(config, task)).order;
    for (const std::vector<int>& clusters : gpcs) {
      std::set<int> loaded;
      for (const int cluster : clusters) {
        const Patch patch = order.at(placement.worker_of.at(cluster));
        loaded.insert(config == kSharingB ? patch.m : patch.n);
      }
      EXPECT_EQ(loaded.size(), 1);
    }
  }
}

TEST(Placement, NeedsALongProductAndAWholeCard) {
  EXPECT_TRUE(placed(kSharingB, {kLarge, test::h200()}).value().waits);
  EXPECT_FALSE(placed(kSharingB, {{.m = 4096, .n = 4096, .k = 1024}, test::h200()}).value().waits);
  EXPECT_FALSE(placed(kSharingB, {{.m = 4096, .n = 4096, .k = 512}, test::h200()}));
  EXPECT_FALSE(placed(kSharingB, {{.m = 512, .n = 32768, .k = 4096}, test::h200()}));
  EXPECT_FALSE(placed(kSharingB, {kLarge, test::h200(), {.sm_limit = 120}}));
  EXPECT_FALSE(placed(kSharingB, {kLarge, device_like(datasheet("h100-pcie"))}));
  EXPECT_FALSE(placed({.tiling = kSharingB.tiling, .waves = kMostWaves}, {kLarge, test::h200()}));
  EXPECT_FALSE(placed({.tiling = {.cluster_m = 2, .stream_k = true}}, {kLarge, test::h200()}));
}

using GpuPlacement = test::OnHopper;

TEST_F(GpuPlacement, ChangesNoBits) {
  for (const GemmProblem& problem :
       {GemmProblem{.m = 4100, .n = 3000, .k = 2056},
        GemmProblem{.m = 1100, .n = 1032, .k = 20000, .batch = 3},
        GemmProblem{.m = 9000, .n = 2048, .k = 2048, .experts = 8},
        GemmProblem{.m = 3000, .n = 4096, .k = 4096, .dtype = DType::e4m3, .scaling = Scaling::block}}) {
    const Task task{canonical(problem), device()};
    Testbed testbed(task, {.cold_weights = false}, stream());
    const auto output_of = [&](const GemmConfig& config) {
      testbed.reset(stream());
      testbed.call(make_native(config, task))(0, stream());
      EXPECT_EQ(testbed.verify(stream()), std::nullopt) << describe(problem);
      return test::download(testbed.output(), stream());
    };
    for (const GemmConfig& kind : {kSharingB, kSharingA}) {
      GemmConfig config = test::Kind{"", kind}.for_problem(problem);
      EXPECT_EQ(placed(config, task).has_value(), device().sm_count == 2 * kTpcs) << describe(problem);
      const std::vector<u16> with = output_of(config);
      config.waves = kMostWaves;
      EXPECT_FALSE(placed(config, task)) << describe(problem);
      EXPECT_TRUE(with == output_of(config)) << describe(problem);
    }
  }
}

}  // namespace
}  // namespace warpwright::gemm
