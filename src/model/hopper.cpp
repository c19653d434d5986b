#include "model/hopper.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/problem.hpp"
#include "gemm/grid.hpp"

namespace warpwright::hopper {
namespace {

using gemm::Geometry;
using gemm::Grid;
using gemm::Store;
using gemm::Tiling;

constexpr double kFlopPerClock = 4096;
constexpr double kSmemBytesPerClock = 128;
constexpr double kIngressBytesPerClock = 72;
constexpr double kTripUs = 0.9;
constexpr double kStepClocks = 150;

}  // namespace

Prediction predict(const gemm::GemmConfig& config, const gemm::Task& task, const Ceilings& ceilings) {
  const GemmProblem& problem = task.problem;
  const Tiling& t = config.tiling;
  const Geometry g = gemm::geometry_of({t, gemm::operands_of(problem)});
  const int capacity = std::max(1, gemm::usual_cluster_capacity(task.usable_sms(), g.cluster));
  const Grid grid = gemm::grid_of(config, g, problem, capacity);
  const auto patches = static_cast<double>(grid.patches);
  const double mhz = 1700;
  Prediction p;
  const double workers = static_cast<double>(grid.workers);
  p.waves = grid.shared_patches > 0 ? patches / workers * std::ceil(workers / capacity)
                                    : std::ceil(patches / capacity);
  const double steps = p.waves * std::ceil(static_cast<double>(grid.steps) / t.cluster_k);
  const double mmas = g.blocks * g.sharers * t.depth / 16.0;
  const double tensor_clocks = steps * mmas * t.cols / 2;
  p.fill = flops(problem) / (tensor_clocks * kFlopPerClock * task.usable_sms());
  p.tensor_us =
      tensor_clocks / (ceilings.sustained_tflops * 1e6 / kFlopPerClock / task.device.sm_count / 0.93);
  p.smem_us = steps * (mmas * (2048 + 32.0 * t.cols) + 0.2 * g.stage_bytes) / kSmemBytesPerClock / mhz;
  const double all_steps = patches * g.multicast * static_cast<double>(grid.steps);
  const double l2_bytes = all_steps * (1.0 * g.a_bytes / t.cluster_n + 1.0 * g.b_bytes / t.cluster_m);
  p.l2_us =
      std::max(l2_bytes / ceilings.l2_gb_per_s / 1e3, steps * g.stage_bytes / kIngressBytesPerClock / mhz);
  p.latency_us = steps * std::max(kTripUs / (t.stages - 1), kStepClocks / mhz);
  p.hbm_us = least_bytes(problem) / ceilings.hbm_gb_per_s / 1e3;
  p.prologue_us = ceilings.launch_us + (g.blocks_per_sm == 2 ? 0 : 0.4);
  const double tile_bytes = 2.0 * g.tile_m * g.out_n;
  const double store_us = tile_bytes / (t.store == Store::direct ? 12 : 24) / mhz / t.cluster_k;
  const double held = t.store == Store::overlapped ? 1.0 * g.held_chunks / g.chunks : 0;
  const double exposed = t.pingpong ? 0 : (1 - held) * 0.5 * store_us + 0.1;
  p.epilogue_us = store_us + std::max(0.0, p.waves - 1) * exposed;
  if (t.cluster_k > 1) p.reduction_us = 0.3 + 2 * tile_bytes * (t.cluster_k - 1) / t.cluster_k / 32 / mhz;
  if (grid.shared_patches > 0) {
    const double senders = std::ceil(workers / static_cast<double>(grid.shared_patches));
    p.reduction_us = 2.5 + 2 * tile_bytes * senders / 32 / mhz;
  }
  const std::array<std::pair<double, std::string_view>, 5> terms{{{p.tensor_us, "tensor"},
                                                                  {p.smem_us, "shared memory"},
                                                                  {p.l2_us, "L2"},
                                                                  {p.latency_us, "latency"},
                                                                  {p.hbm_us, "HBM"}}};
  double sum = 0;
  for (const auto& [time_us, name] : terms) sum += std::pow(time_us, 6);
  p.bound = std::ranges::max(terms).second;
  p.time_us = p.prologue_us + std::pow(sum, 1.0 / 6) + p.reduction_us + p.epilogue_us;
  return p;
}

std::vector<Ranked> rank(const std::vector<gemm::GemmConfig>& configs, const gemm::Task& task,
                         const Ceilings& ceilings) {
  std::vector<Ranked> ranked;
  ranked.reserve(configs.size());
  for (const gemm::GemmConfig& config : configs) ranked.push_back({config, predict(config, task, ceilings)});
  std::ranges::stable_sort(ranked, {}, [](const Ranked& entry) { return entry.prediction.time_us; });
  return ranked;
}

}  // namespace warpwright::hopper
