#include "ops/gemm/sm90/placement.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

namespace warpwright::gemm {
namespace {

// Of each SM's tensor cores. Placing saves 1 to 3% of a sustained product's time, and waiting costs a
// microsecond.
constexpr i64 kClocksWorthPlacing = 1 << 16;
constexpr i64 kClocksWorthWaiting = 1 << 18;
constexpr i64 kExpertClocksWorthWaiting = 1 << 17;  // the L2 often bounds these, so they save clocks too

// An H100 SXM or H200 gives its first clusters to the four TPCs that no larger cluster can use, which are
// mostly the first GPC's. It then goes round GPCs of these sizes. Where a round starts depends on the kernel
// before, which leaves a GPC with two groups of workers at worst.
constexpr int kLoneTpcs = 4;
constexpr std::array kGpcTpcs{4, 8, 8, 8, 8, 8, 9, 9};

// GPC by GPC, from the fullest.
std::vector<int> clusters_by_gpc(i64 clusters) {
  std::array<std::vector<int>, kGpcTpcs.size()> gpcs;
  int cluster = 0;
  while (cluster < std::min<i64>(kLoneTpcs, clusters)) gpcs[0].push_back(cluster++);
  for (int round = 0; cluster < clusters; ++round) {
    for (std::size_t gpc = 0; gpc < gpcs.size() && cluster < clusters; ++gpc) {
      if (round < kGpcTpcs.at(gpc)) gpcs.at(gpc).push_back(cluster++);
    }
  }
  std::ranges::stable_sort(gpcs, std::greater{}, [](const auto& members) { return members.size(); });
  std::vector<int> ordered;
  for (const std::vector<int>& members : gpcs) ordered.insert(ordered.end(), members.begin(), members.end());
  return ordered;
}

}  // namespace

std::optional<Placement> placement_of(const GemmConfig& config, const Geometry& geometry, const Grid& grid,
                                      const Task& task) {
  if (!geometry.placeable || grid.workers > kTpcs || task.device.sm_count != 2 * kTpcs ||
      task.usable_sms() != task.device.sm_count)
    return std::nullopt;
  const i64 clocks = ceil_div(grid.patches, grid.workers) * grid.steps * geometry.step_clocks;
  const auto matrix_rows = std::llround(static_cast<double>(grid.patches_m) / busy_experts(task.problem));
  const i64 band_rows = std::min<i64>(config.group_m, matrix_rows);
  // Each block loads its own A if the pair shares B. In a low band, any neighbours then share it.
  const bool loads_own_a = config.tiling.cluster_m > 1;
  if (clocks < kClocksWorthPlacing || band_rows < (loads_own_a ? 4 : 2)) return std::nullopt;

  // Consecutive workers go down a band's column, and share B. Those a band's height apart share A.
  std::vector<int> workers(grid.workers);
  std::iota(workers.begin(), workers.end(), 0);
  if (loads_own_a) std::ranges::stable_sort(workers, {}, [&](int worker) { return worker % band_rows; });
  Placement placement{.waits = clocks >=
                               (task.problem.experts > 0 ? kExpertClocksWorthWaiting : kClocksWorthWaiting)};
  const std::vector<int> clusters = clusters_by_gpc(grid.workers);
  for (std::size_t i = 0; i < workers.size(); ++i) placement.worker_of.at(clusters[i]) = workers[i];
  return placement;
}

}  // namespace warpwright::gemm
