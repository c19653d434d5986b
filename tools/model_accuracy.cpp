// Scores the Hopper cost model and the classic one on recorded sweeps. With --fit, the constants are first
// fitted to the first sweep, and printed. A sweep of 8-bit or grouped products, or of narrow weights, moves
// only the constants of those.
#include <fmt/format.h>

#include <chrono>
#include <cstdio>
#include <utility>

#include "base/text_table.hpp"
#include "ops/gemm/cost_model/hopper.hpp"
#include "ops/gemm/cost_model/recorded_sweep.hpp"
#include "ops/gemm/problem.hpp"
#include "ops/gemm/sm90/candidates.hpp"
#include "warpwright/classic.hpp"

namespace warpwright {
namespace {

// The classic model's rate is Ampere's. The clock enters nothing else, so doubling it gives Hopper's.
cost_model::Predictor classic_predictor(const std::string& gpu_name, double rate) {
  classic::Gpu card = classic::gpu(gpu_name);
  card.max_clock_mhz *= rate;
  return [card](const gemm::GemmConfig& config, const gemm::Task& task) {
    const gemm::Tiling& t = config.tiling;
    const gemm::Geometry g = gemm::geometry_of({t, {}});
    GemmProblem problem = task.problem;
    problem.m *= std::exchange(problem.batch, 1);
    return classic::estimate(
               card, problem,
               {g.tile_m, g.tile_n, t.tile_k, t.cluster_k * config.split_k, 4 * t.consumers, t.stages})
        .time_us;
  };
}

bool is_dense(const std::vector<cost_model::Sample>& samples) {
  const GemmProblem& first = samples.at(0).task.problem;
  return !is_scaled(first) && !is_widened(first) && first.experts == 0;
}

std::size_t fixed_constants(const std::vector<cost_model::Sample>& samples) {
  if (is_widened(samples.at(0).task.problem)) return cost_model::kUnwidenedConstants;
  return is_dense(samples) ? 0 : cost_model::kDenseConstants;
}

void score(const std::string& file, const std::vector<cost_model::Sample>& samples, const Peaks& peaks) {
  const std::string& card = samples.at(0).task.device.name;
  std::vector<std::vector<std::string>> rows{{"model", "first pick", "worst", "top 8", "time error"}};
  for (const auto& [name, predictor] : {std::pair("Hopper", cost_model::predictor_for(peaks)),
                                        std::pair("classic", classic_predictor(card, 1)),
                                        std::pair("classic at Hopper's rate", classic_predictor(card, 2))}) {
    if (rows.size() > 1 && !is_dense(samples)) break;  // the classic model knows neither scales nor experts
    const cost_model::Accuracy found = cost_model::accuracy(samples, predictor);
    rows.push_back({name});
    for (const double share : {found.first_pick, found.worst_first_pick, found.top_eight, found.time_error}) {
      rows.back().push_back(fmt::format("{:.1f}%", 100 * share));
    }
  }
  std::size_t configs = 0;
  const auto start = std::chrono::steady_clock::now();
  for (const auto& sample : samples)
    configs += cost_model::rank(gemm::candidates(sample.task), sample.task, peaks).size();
  const std::chrono::duration<double, std::micro> ranking = std::chrono::steady_clock::now() - start;
  fmt::print("{}: {} shapes on an {}, {} candidates, {:.0f} µs a shape to list and rank them\n{}\n", file,
             samples.size(), card, configs, ranking.count() / static_cast<double>(samples.size()),
             text_table("lrrrr", rows));
}

void run(std::vector<std::string> arguments) {
  bool fit = std::erase(arguments, "--fit") > 0;
  if (arguments.empty()) throw std::invalid_argument("usage: model_accuracy [--fit] SWEEP...");
  cost_model::Constants constants;
  for (const std::string& file : arguments) {
    const std::vector<cost_model::Sample> samples = cost_model::read_sweep(file);
    Peaks peaks = usual_peaks(datasheet(samples.at(0).task.device.name));
    if (std::exchange(fit, false)) {
      constants = cost_model::fit_constants(samples, peaks, fixed_constants(samples));
      for (const auto& [name, member] : cost_model::kConstantNames)
        fmt::print("{} = {:.3g}\n", name, constants.*member);
    }
    peaks.constants = constants;
    score(file, samples, peaks);
  }
}

}  // namespace
}  // namespace warpwright

int main(int argc, char** argv) {
  try {
    warpwright::run({argv + 1, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "model_accuracy: %s\n", error.what());
    return 1;
  }
}
