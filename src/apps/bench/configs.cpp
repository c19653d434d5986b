#include "apps/bench/configs.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <stdexcept>
#include <utility>

#include "base/files.hpp"
#include "base/text_table.hpp"
#include "ops/gemm/cost_model/hopper.hpp"
#include "ops/gemm/sm90/candidates.hpp"
#include "ops/gemm/sm90/fit.hpp"

namespace warpwright::bench {
namespace {

using gemm::GemmConfig;

constexpr std::size_t kTilings = 5;
constexpr int kTilingsOfOneSize = 2;  // so that one wrong belief of the model's does not fill the list
constexpr std::array kGroupSizes{1, 4, 8, 16};

// The search tries a tile under the schedule that suits it. Here it stands in both plain ones.
GemmConfig recast(GemmConfig config, const std::string& schedule, const gemm::Task& task) {
  if (schedule == "tiled") config.waves = 0;
  if (schedule != "persistent" || gemm::schedule_name(config) != "tiled") return config;
  gemm::Tiling tiling = config.tiling;
  if (gemm::takes_one_tile(tiling)) {  // a block that goes on to another tile cannot stage in its ring
    tiling.store = gemm::StoreMode::overlapped;
    tiling.staging = gemm::Tiling{}.staging;
    tiling = gemm::with_most_stages(tiling, gemm::operands_of(task.problem), task.device.smem_bytes);
  }
  return gemm::usual_config(tiling, task);
}

std::vector<GemmConfig> best_of(const std::string& schedule, std::vector<GemmConfig> configs,
                                const gemm::Task& task) {
  for (GemmConfig& config : configs) config = recast(config, schedule, task);
  std::erase_if(configs, [&](const GemmConfig& config) {
    return gemm::schedule_name(config) != schedule || !gemm::fits(config, task);
  });
  std::vector<GemmConfig> best;
  std::map<std::pair<int, int>, int> taken;
  for (const auto& [config, prediction] :
       cost_model::rank(configs, task, peaks_for(task.device, default_store_folder()))) {
    const gemm::Tiling& tiling = config.tiling;
    if (std::ranges::count(best, config) > 0) continue;
    if (best.size() < kTilings && ++taken[std::minmax(tiling.rows, tiling.cols)] <= kTilingsOfOneSize)
      best.push_back(config);
  }
  return best;
}

}  // namespace

bool Selection::has(std::string_view schedule) const { return std::ranges::count(schedules, schedule) > 0; }

void validate(const Selection& selection) {
  const Selection all;
  for (const std::string& schedule : selection.schedules) {
    if (!all.has(schedule)) {
      throw std::invalid_argument(
          fmt::format("unknown schedule '{}': use {}", printable(schedule), fmt::join(all.schedules, ", ")));
    }
  }
  for (const int waves : selection.waves) {
    if (std::ranges::count(all.waves, waves) == 0) {
      throw std::invalid_argument(
          fmt::format("--persistent-waves takes {}, not {}", fmt::join(all.waves, ", "), waves));
    }
  }
}

std::vector<Variant> selected_configs(const gemm::Task& task, const Selection& selection) {
  const Selection all;
  const std::vector<GemmConfig> candidates = gemm::candidates(task, gemm::Kept::of_every_schedule);
  std::vector<Variant> variants;
  for (const std::string& schedule : all.schedules) {
    if (!selection.has(schedule)) continue;
    for (GemmConfig config : best_of(schedule, candidates, task)) {
      if (schedule == "tiled") {
        for (const int group_m : kGroupSizes) {
          config.group_m = group_m;
          variants.push_back({config, fmt::format("group_m {}", group_m)});
        }
      } else if (schedule == "persistent") {
        for (const int waves : all.waves) {
          if (std::ranges::count(selection.waves, waves) == 0) continue;
          config.waves = waves;
          variants.push_back({config, fmt::format("{} wave{}", waves, waves > 1 ? "s" : "")});
        }
      } else {
        variants.push_back({config, ""});
      }
    }
  }
  std::erase_if(variants, [&](const Variant& variant) { return !gemm::fits(variant.config, task); });
  return variants;
}

}  // namespace warpwright::bench
