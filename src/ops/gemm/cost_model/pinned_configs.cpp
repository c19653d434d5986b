#include "ops/gemm/cost_model/pinned_configs.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>

#include "ops/gemm/sm90/candidates.hpp"
#include "ops/gemm/sm90/fit.hpp"

namespace warpwright {
namespace {

using gemm::GemmConfig;
using gemm::StoreMode;
using gemm::Tiling;

constexpr int kWarpsPerConsumer = 4;

// The ways to hold and store one tile, the plainest first.
std::vector<GemmConfig> forms_of(const std::array<int, 3>& tile) {
  const auto [m, n, tile_k] = tile;
  const int usual_consumers = m == 192 ? 3 : 1 + static_cast<int>(m > gemm::kMmaRows);
  std::vector<GemmConfig> forms;
  for (const bool swapped : {false, true}) {
    for (const int consumers : {usual_consumers, 1, 2, 3}) {
      for (const StoreMode store : {StoreMode::direct, StoreMode::staged, StoreMode::overlapped}) {
        for (const auto& [cluster_m, cluster_n] : {std::pair(1, 1), std::pair(2, 1), std::pair(1, 2)}) {
          forms.push_back({.tiling = {.rows = swapped ? n : m,
                                      .cols = swapped ? m : n,
                                      .tile_k = tile_k,
                                      .stages = gemm::kMaxStages,
                                      .consumers = consumers,
                                      .swapped = swapped,
                                      .cluster_m = cluster_m,
                                      .cluster_n = cluster_n,
                                      .store = store}});
        }
      }
    }
  }
  return forms;
}

GemmConfig pinned(GemmConfig config, const Pins& pins, const gemm::Task& task) {
  Tiling& tiling = config.tiling;
  if (pins.warps) tiling.consumers = *pins.warps / kWarpsPerConsumer;
  if (pins.split_k && (*pins.split_k != config.split_k * tiling.cluster_k || *pins.split_k == 1)) {
    config.split_k = *pins.split_k;
    tiling.stream_k = config.split_k > 1;
    tiling.cluster_k = 1;
  }
  if (pins.stages) tiling.stages = *pins.stages;
  while (!pins.stages && tiling.stages > 2 && !gemm::fits(config, task)) --tiling.stages;
  return config;
}

}  // namespace

std::vector<GemmConfig> pinned_configs(const gemm::Task& task, const Pins& pins) {
  if (const auto reason = gemm::why_not_native(task)) {
    throw std::invalid_argument("the hopper model predicts our kernels alone, and " + *reason +
                                ". Try --model classic.");
  }
  if (pins.warps &&
      (*pins.warps % kWarpsPerConsumer != 0 || *pins.warps < 1 || *pins.warps > 3 * kWarpsPerConsumer)) {
    throw std::invalid_argument(
        fmt::format("Hopper's warps multiply in groups of four: use 4, 8 or 12, not {}", *pins.warps));
  }
  const std::vector<GemmConfig> forms =
      pins.tile ? forms_of(*pins.tile) : gemm::candidates(task, gemm::Kept::of_every_schedule);
  std::vector<GemmConfig> configs;
  for (const GemmConfig& form : forms) {
    GemmConfig config = pinned(form, pins, task);
    if (!gemm::fits(config, task)) continue;
    if (pins.tile && config.split_k == 1) config = gemm::usual_config(config.tiling, task);
    if (std::ranges::count(configs, config) == 0) configs.push_back(config);
  }
  if (configs.empty()) {
    throw std::invalid_argument("that config cannot run: " +
                                gemm::why_unfit(pinned(forms.at(0), pins, task), task).value_or(""));
  }
  return configs;
}

}  // namespace warpwright
