// Scores the Hopper cost model and the classic one on recorded sweeps, card by card. With --fit, the
// constants that describe the first sweep's kind of product are first fitted to it, and printed.
#include <fmt/format.h>

#include <chrono>
#include <cstdio>
#include <map>
#include <utility>

#include "base/text_table.hpp"
#include "ops/gemm/cost_model/hopper.hpp"
#include "ops/gemm/cost_model/recorded_sweep.hpp"
#include "ops/gemm/problem.hpp"
#include "ops/gemm/sm90/candidates.hpp"
#include "warpwright/classic.hpp"

namespace warpwright {
namespace {

using cost_model::Sample;
using Cards = std::map<std::string, Peaks>;

// The classic model's rate is Ampere's. The clock enters nothing else, so doubling it gives Hopper's.
cost_model::Predictor classic_predictor(const std::string& gpu_name, double rate) {
  classic::Gpu card = classic::gpu(gpu_name);
  card.max_clock_mhz *= rate;
  return [card](const gemm::GemmConfig& config, const Sample& sample) {
    const gemm::Tiling& t = config.tiling;
    const gemm::Geometry g = gemm::geometry_of({t, {}});
    GemmProblem problem = sample.task.problem;
    problem.m *= std::exchange(problem.batch, 1);
    return classic::estimate(
               card, problem,
               {g.tile_m, g.tile_n, t.tile_k, t.cluster_k * config.split_k, 4 * t.consumers, t.stages})
        .time_us;
  };
}

cost_model::ConstantGroup constants_for(const Sample& sample) {
  const GemmProblem& problem = sample.task.problem;
  if (sample.sustained) return cost_model::kSustainedConstants;
  if (is_widened(problem)) return cost_model::kWidenedConstants;
  return is_scaled(problem) || problem.experts > 0 ? cost_model::kScaledConstants
                                                   : cost_model::kDenseConstants;
}

bool is_dense(const Sample& sample) {
  return constants_for(sample).data() == cost_model::kDenseConstants.data();
}

std::map<std::string, std::vector<Sample>> by_card(const std::vector<Sample>& samples) {
  std::map<std::string, std::vector<Sample>> groups;
  for (const Sample& sample : samples) groups[sample.task.device.name].push_back(sample);
  return groups;
}

cost_model::PeaksOf peaks_among(Cards& cards) {
  return [&cards](const gpu::Device& device) {
    return cards.try_emplace(device.name, usual_peaks(device)).first->second;
  };
}

// Gives the fitted constants to the cards of these samples.
void fit(const std::vector<Sample>& samples, Cards& cards) {
  const cost_model::ConstantGroup group = constants_for(samples.at(0));
  const cost_model::Constants fitted = cost_model::fit_constants(samples, peaks_among(cards), group);
  for (const auto& [card, its_samples] : by_card(samples)) {
    fmt::print("{}\n", card);
    for (const auto& [name, member] : group) {
      cards.at(card).constants.*member = fitted.*member;
      fmt::print("  {} = {:.3g}\n", name, fitted.*member);
    }
  }
}

void score(const std::string& file, const std::vector<Sample>& samples, Cards& cards) {
  const std::string& card = samples.at(0).task.device.name;
  const Peaks peaks = peaks_among(cards)(samples.at(0).task.device);
  std::vector<std::vector<std::string>> rows{{"model", "first pick", "worst", "top 8", "time error"}};
  for (const auto& [name, predictor] :
       {std::pair("Hopper", cost_model::predictor_for(cost_model::always(peaks))),
        std::pair("classic", classic_predictor(card, 1)),
        std::pair("classic at Hopper's rate", classic_predictor(card, 2))}) {
    if (rows.size() > 1 && !is_dense(samples[0]))
      break;  // the classic model knows neither scales nor experts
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
  bool fits = std::erase(arguments, "--fit") > 0;
  if (arguments.empty()) throw std::invalid_argument("usage: model_accuracy [--fit] SWEEP...");
  Cards cards;
  for (const std::string& file : arguments) {
    const std::vector<Sample> samples = cost_model::read_sweep(file);
    const bool fits_each_card = fits && is_dense(samples.at(0));
    if (std::exchange(fits, false) && !fits_each_card) fit(samples, cards);
    for (const auto& [card, its_samples] : by_card(samples)) {
      if (fits_each_card) fit(its_samples, cards);
      score(file, its_samples, cards);
    }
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
