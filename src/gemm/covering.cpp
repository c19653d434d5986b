#include "gemm/covering.hpp"

#include "gemm/candidates.hpp"
#include "gemm/fit.hpp"

namespace warpwright::gemm {
namespace {

constexpr int kHopperSmemBytes = 227 * 1024;

std::vector<Tiling> covering_tilings(const Operands& operands) {
  std::vector<Tiling> tilings;
  tilings.push_back(
      with_deepest_ring({.rows = 128, .cols = 256, .cluster_m = 2}, operands, kHopperSmemBytes));
  return tilings;
}

}  // namespace

std::vector<KernelSpec> covering_set() {
  std::vector<KernelSpec> specs;
  for (const Tiling& tiling : covering_tilings({})) specs.push_back({tiling, {}});
  return specs;
}

std::vector<GemmConfig> covering_configs(const Task& task) {
  std::vector<GemmConfig> configs;
  if (why_not_native(task)) return configs;
  for (const Tiling& tiling : covering_tilings(operands_of(task.problem))) {
    if (const GemmConfig config = usual_config(tiling, task); fits(config, task)) configs.push_back(config);
  }
  return configs;
}

}  // namespace warpwright::gemm
