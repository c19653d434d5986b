#include "ops/gemm/search.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <tuple>

#include "base/log.hpp"
#include "gpu/cubin_cache.hpp"
#include "gpu/shared_library.hpp"
#include "ops/gemm/cost_model/hopper.hpp"
#include "ops/gemm/problem.hpp"
#include "ops/gemm/sm90/candidates.hpp"
#include "ops/gemm/sm90/fit.hpp"
#include "ops/gemm/utility.hpp"
#include "ops/gemm/vendor/screening.hpp"
#include "ops/gemm/vendor/vendor.hpp"

namespace warpwright::gemm {
namespace {

using measure::Numbers;

constexpr std::size_t kRefined = 3;
constexpr std::size_t kFinalists = 4;
constexpr double kLeadersBand = 1.06;  // of the best time
constexpr std::size_t kSustainedFinalists = 3;
constexpr double kSustainedBand = 1.015;

class Searcher {
 public:
  Searcher(const Task& task, Stream stream)
      : task_(task), testbed_(task, {}, stream), comparison_(testbed_, stream) {}

  Search run(const std::vector<GemmConfig>& configs, double vendor_budget_s, Stream stream) {
    Numbers passed = add_vendor(vendor_budget_s, stream);
    std::ranges::copy(add_native(configs), std::back_inserter(passed));
    if (passed.empty()) throw measure::NoCandidate(why_all_failed());
    comparison_.time(passed, measure::kScreening);

    const bool sustained = is_sustained(task_.problem);
    Numbers finalists = leaders(passed, false, sustained ? 1 : 2);
    const bool default_passed = passed.front() == 0 && !is_native(0);
    if (default_passed && std::ranges::count(finalists, 0) == 0) finalists.push_back(0);
    std::ranges::copy(sustained ? thriftiest(passed) : refine(leaders(passed, true, kFinalists + 2)),
                      std::back_inserter(finalists));
    comparison_.time(finalists, sustained ? measure::kSustained : measure::Effort{});
    return {winners_among(finalists), comparison_.results()};
  }

 private:
  [[nodiscard]] bool is_native(std::size_t number) const { return number >= algorithms_.size(); }
  [[nodiscard]] const GemmConfig& config_of(std::size_t number) const {
    return configs_.at(number - algorithms_.size());
  }

  Numbers add_vendor(double budget_s, Stream stream) {
    if (!may_use_vendor(task_)) return {};
    try {
      std::ranges::copy(screened_algorithms(task_, budget_s, testbed_, stream),
                        std::back_inserter(algorithms_));
      cublaslt_version();
    } catch (const gpu::Unavailable& error) {
      warn_once(fmt::format("tuning goes on without cuBLASLt. {}", error.what()));
      return {};
    }
    if (algorithms_.empty()) algorithms_.emplace_back();
    algorithms_.front().reset();
    std::vector<measure::Candidate> candidates;
    candidates.reserve(algorithms_.size());
    for (const auto& algorithm : algorithms_)
      candidates.push_back(testbed_.candidate(algorithm ? AnyKernel(*algorithm) : VendorDefault{}));
    return comparison_.add(candidates);
  }

  Numbers add_native(const std::vector<GemmConfig>& configs) {
    std::vector<measure::Candidate> candidates;
    for (const GemmConfig& config : configs) {
      if (!may_use_native(task_.options) || std::ranges::count(configs_, config) > 0) continue;
      configs_.push_back(config);
      candidates.push_back(testbed_.candidate(config));
    }
    return comparison_.add(candidates);
  }

  // Of ours, or of the vendor's.
  [[nodiscard]] Numbers leaders(Numbers group, bool native, std::size_t most) const {
    std::erase_if(group, [&](std::size_t number) { return is_native(number) != native; });
    return comparison_.leaders(group, most, kLeadersBand);
  }

  Numbers refine(Numbers group) {
    std::vector<GemmConfig> variants;
    for (std::size_t i = 0; i < std::min(kRefined, group.size()); ++i)
      std::ranges::copy(launch_variants(config_of(group[i]), task_), std::back_inserter(variants));
    std::ranges::copy(add_native(variants), std::back_inserter(group));
    comparison_.time(group, measure::kScreening);
    return leaders(group, true, kFinalists);
  }

  // Short turns share one clock, so the model says what each of ours would make of its own. Launch settings
  // stay as they are: those that look quicker in short turns often read more from HBM.
  [[nodiscard]] Numbers thriftiest(Numbers group) const {
    std::erase_if(group, [&](std::size_t number) { return !is_native(number); });
    const Peaks peaks = usual_peaks(task_.device);
    const auto sustained_us = [&](std::size_t number) {
      const cost_model::Prediction predicted = cost_model::predict(config_of(number), task_, peaks);
      return comparison_.timing(number).time_us * predicted.time_us / predicted.shared_clock_us;
    };
    return measure::leaders(group, sustained_us, kSustainedFinalists, kSustainedBand);
  }

  [[nodiscard]] Winners winners_among(const Numbers& finalists) const {
    Winners winners;
    if (const Numbers ours = leaders(finalists, true, kFinalists); !ours.empty()) {
      const std::size_t best = comparison_.winner(ours);
      winners.native = {config_of(best), comparison_.timing(best).time_us, comparison_.timing(best).spread};
    }
    if (const Numbers theirs = leaders(finalists, false, kFinalists); !theirs.empty()) {
      using Verdict = VendorWinner::Verdict;
      const std::size_t best = comparison_.winner(theirs);
      const measure::Timing& timing = comparison_.timing(best);
      const Verdict compared = is_native(comparison_.winner(finalists)) ? Verdict::lost : Verdict::won;
      winners.vendor = {.algorithm = algorithms_[best],
                        .name = comparison_.results()[best].name,
                        .time_us = timing.time_us,
                        .spread = timing.spread,
                        .default_time_us = comparison_.results().front().timing.value_or(timing).time_us,
                        .verdict = may_use_native(task_.options) ? compared : Verdict::alone};
    } else if (winners.native && !algorithms_.empty()) {
      winners.native->failed_library = library_version();
    }
    return winners;
  }

  [[nodiscard]] std::string why_all_failed() const {
    const auto& results = comparison_.results();
    const auto why_none = may_use_native(task_.options) ? why_not_native(task_) : why_not_vendor(task_);
    const std::string first = results.empty() ? why_none.value_or("no config fits the limits")
                                              : results[0].name + ": " + results[0].failure;
    return fmt::format("no candidate can run {}: {}", describe(task_.problem), first);
  }

  const Task& task_;
  Testbed testbed_;
  measure::Comparison comparison_;
  std::vector<std::optional<LtAlgorithm>> algorithms_;  // the first candidates
  std::vector<GemmConfig> configs_;                     // the rest
};

bool passes_again(const GemmConfig& config, const Task& task) {
  const gpu::DeviceScope scope(task.device.ordinal);
  const gpu::OwnedStream stream = gpu::make_stream();
  Testbed testbed(task, {.cold_weights = false}, stream.get());
  return !measure::Comparison(testbed, stream.get()).add({testbed.candidate(config)}).empty();
}

}  // namespace

std::vector<GemmConfig> shortlist(const Task& task, const Peaks& peaks, std::size_t breadth) {
  if (!may_use_native(task.options)) return {};
  const auto ranked = cost_model::rank(candidates(task), task, peaks);
  // The model errs alike on configs of one kind, so each further one of a kind must look this much better.
  constexpr double kCrowding = 1.02;
  std::map<std::tuple<int, bool, bool, bool, int, int>, double> handicaps;
  std::vector<std::pair<double, std::size_t>> scores;
  scores.reserve(ranked.size());
  for (const auto& [config, prediction] : ranked) {
    const Tiling& t = config.tiling;
    const std::tuple kind(t.rows, t.swapped, t.pingpong, t.stream_k, t.cluster_k, t.cluster_m * t.cluster_n);
    double& handicap = handicaps.try_emplace(kind, 1.0).first->second;
    scores.emplace_back(prediction.time_us * handicap, scores.size());
    handicap *= kCrowding;
  }
  std::ranges::sort(scores);
  scores.resize(std::min(breadth, scores.size()));
  std::vector<GemmConfig> configs;
  configs.reserve(scores.size());
  for (const auto& [score, index] : scores) configs.push_back(ranked[index].config);
  return configs;
}

Search search(const Task& task, const std::vector<GemmConfig>& configs, double vendor_budget_s) {
  std::vector<gpu::KernelSource> sources = utility_kernels(task.device.architecture);
  for (const GemmConfig& config : configs) sources.push_back(kernel_source(config, task.problem));
  gpu::obtain_cubins(sources);

  const std::scoped_lock lock(measure::gpu_mutex());
  const gpu::DeviceScope scope(task.device.ordinal);
  const gpu::OwnedStream stream = gpu::make_stream();
  return Searcher(task, stream.get()).run(configs, vendor_budget_s, stream.get());
}

Search ensure_tuned(const tune::Store& store, const Task& task,
                    const std::function<std::vector<GemmConfig>()>& configs) {
  Winners stored = find_winners(store, task);
  if (is_tuned(stored, task)) return {stored};
  store.require_writable();
  if (stored.native && !stored.native->checked && passes_again(stored.native->config, task)) {
    stored.native->checked = true;
    put_winners(store, task, {stored.native});
  }
  if (is_tuned(stored, task)) return {stored};
  Search found = search(task, configs());
  put_winners(store, task, found.winners);
  return found;
}

}  // namespace warpwright::gemm
