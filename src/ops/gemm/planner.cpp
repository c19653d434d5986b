#include "ops/gemm/planner.hpp"

#include <fmt/format.h>

#include <fstream>
#include <limits>
#include <mutex>
#include <set>

#include "base/files.hpp"
#include "base/log.hpp"
#include "gpu/cubin_cache.hpp"
#include "ops/gemm/cost_model/hopper.hpp"
#include "ops/gemm/problem.hpp"
#include "ops/gemm/records.hpp"
#include "ops/gemm/sm90/candidates.hpp"
#include "ops/gemm/sm90/fit.hpp"
#include "ops/gemm/sm90/precompiled.hpp"
#include "ops/gemm/vendor/vendor.hpp"

namespace warpwright::gemm {
namespace {

// How much slower than the best of our family a stand-in may be predicted, before cuBLASLt is the safer bet.
struct Slack {
  double factor, extra_us;
};

constexpr Slack kNeighbourSlack{1.15, 1.5};
constexpr Slack kStreamingSlack{1.03,
                                1.2};  // where HBM is the bound, cuBLASLt is a microsecond or more behind
constexpr Slack kDenseSlack{1.025, 0.3};
constexpr Slack kRidgeSlack{1.06, 0.5};    // up to 256 tokens, cuBLASLt's few tiles seldom fill the SMs
constexpr Slack kSustainedSlack{1.04, 0};  // its tile is our 128x256, and a larger one may gain this much
constexpr Slack kFusedSlack{1.4, 3};       // cuBLASLt needs several calls and passes for these
constexpr Slack kScaledSlack{1.1, 4};      // and its kernels for row and block scales are well behind ours
constexpr Slack kChainedSlack{1.2, 4};     // cuBLASLt would neither load early nor let the next kernel do so
constexpr Slack kAnySlack{1, std::numeric_limits<double>::infinity()};
constexpr double kFurthestNeighbour = 4;  // as a ratio of token counts, from 16 up
constexpr std::size_t kMostCompilations = 8;

bool is_near(std::int64_t tokens, std::int64_t other) {
  const auto [fewer, more] =
      std::minmax({std::max<std::int64_t>(tokens, 16), std::max<std::int64_t>(other, 16)});
  return static_cast<double>(more) <= kFurthestNeighbour * static_cast<double>(fewer);
}

GemmProblem bare_product(GemmProblem problem) {
  problem.bias = problem.addend = false;
  problem.a = problem.b = problem.c = problem.d = {};
  if (!is_gated(problem.activation)) problem.parts = {};
  return problem;
}

// Only one who asks for our kernels alone, or for their bits, would rather wait than run a slower one.
bool would_wait(const PlanOptions& options) {
  return options.backend == Backend::native || options.batch_invariant;
}

class Planner {
 public:
  Planner(const tune::Store& store, const Task& task, const IsCompiled& is_compiled, bool has_vendor)
      : store_(store),
        task_(task),
        is_compiled_(is_compiled),
        has_vendor_(has_vendor),
        peaks_(peaks_for(task.device, store.folder())),
        family_(cost_model::rank(candidates(task), task, peaks_)) {}

  [[nodiscard]] Choice without_a_winner() const {
    if (const auto choice = from_neighbours(find_neighbours(store_, task_))) return *choice;
    // The product that `tune` lists stands in for the same one with a bias, an addend, parts or other
    // strides.
    const Task bare{bare_product(task_.problem), task_.device, task_.options};
    if (bare.problem != task_.problem) {
      std::vector<Neighbour> kin = find_neighbours(store_, bare);
      kin.insert(kin.begin(), {tokens_of(task_.problem), find_winners(store_, bare)});
      if (const auto choice = from_neighbours(kin)) return *choice;
    }
    return untuned();
  }

  [[nodiscard]] Choice untuned() const {
    const GemmProblem& problem = task_.problem;
    Slack slack = is_sustained(problem) ? kSustainedSlack : problem.m <= 256 ? kRidgeSlack : kDenseSlack;
    if (!family_.empty() && family_.front().prediction.bound == "HBM") slack = kStreamingSlack;
    if (has_vendor_ && b_format(problem).scale.rows > 0) slack = kScaledSlack;
    if (has_vendor_ && !is_one_vendor_call(task_)) slack = kFusedSlack;
    if (has_vendor_ && problem.constant_b && is_one_vendor_call(task_)) slack = kChainedSlack;
    auto shipped = best_preloaded();
    if (!shipped) shipped = best_compiled(precompiled_configs(task_, Range::suited), slack);
    if (!shipped && is_widened(problem) && !would_wait(task_.options)) shipped = best_usual();
    if (!shipped && !has_vendor_ && !would_wait(task_.options))
      shipped = best_compiled(precompiled_configs(task_, Range::any), kAnySlack);
    if (shipped || has_vendor_) return {tune::Origin::miss, shipped};

    std::string failure = "no config fits the limits";
    for (std::size_t i = 0; i < std::min(kMostCompilations, family_.size()); ++i) {
      failure = gpu::obtain_cubins({kernel_source(family_[i].config, problem)}).front();
      if (failure.empty()) return {tune::Origin::miss, family_[i].config};
    }
    throw std::runtime_error(fmt::format("none of our kernels can run {}: {}", describe(problem), failure));
  }

 private:
  [[nodiscard]] std::optional<Choice> from_neighbours(const std::vector<Neighbour>& neighbours) const {
    std::vector<GemmConfig> configs;
    for (const auto& [tokens, winners] : neighbours) {
      if (!is_near(tokens, tokens_of(task_.problem))) continue;
      if (has_vendor_ && configs.empty() && winners.vendor &&
          winners.vendor->verdict == VendorWinner::Verdict::won)
        return Choice{tune::Origin::neighbour};
      if (winners.native && fits(winners.native->config, task_)) configs.push_back(winners.native->config);
    }
    const auto config = best_compiled(configs, kNeighbourSlack);
    if (!config) return std::nullopt;
    return Choice{tune::Origin::neighbour, config};
  }

  // Of the tiles that ship for the commonest narrow formats. For the others it is compiled now.
  [[nodiscard]] std::optional<GemmConfig> best_usual() const {
    for (const auto& ranked : cost_model::rank(precompiled_configs(task_, Range::any), task_, peaks_)) {
      const gpu::KernelSource source = kernel_source(ranked.config, task_.problem);
      if (is_compiled_(source) || gpu::obtain_cubins({source}).front().empty()) return ranked.config;
    }
    return std::nullopt;
  }

  [[nodiscard]] std::optional<GemmConfig> best_preloaded() const {
    for (const GemmConfig& config : cost_model::rank_preloaded(precompiled_configs(task_), task_)) {
      if (is_compiled_(kernel_source(config, task_.problem))) return config;
    }
    return std::nullopt;
  }

  [[nodiscard]] std::optional<GemmConfig> best_compiled(const std::vector<GemmConfig>& configs,
                                                        Slack slack) const {
    for (const auto& [config, prediction] : cost_model::rank(configs, task_, peaks_)) {
      if (!family_.empty() &&
          prediction.time_us > slack.factor * family_.front().prediction.time_us + slack.extra_us)
        break;
      if (is_compiled_(kernel_source(config, task_.problem))) return config;
    }
    return std::nullopt;
  }

  const tune::Store& store_;
  const Task& task_;
  const IsCompiled& is_compiled_;
  bool has_vendor_;
  Peaks peaks_;
  std::vector<cost_model::Ranked> family_;
};

}  // namespace

Task with_addend(Task task) {
  task.problem.addend = true;
  return task;
}

Choice choose(const tune::Store& store, const Task& task, const IsCompiled& is_compiled, bool vendor_works) {
  const bool has_vendor = vendor_works && may_use_vendor(task);
  const auto why_not = may_use_native(task.options) ? why_not_native(task) : std::nullopt;
  if (why_not && !has_vendor) {
    throw std::invalid_argument(
        fmt::format("none of our kernels can run {}: {}", describe(task.problem), *why_not));
  }
  Winners winners = find_winners(store, task);
  if (!has_vendor) winners.vendor.reset();
  const auto algorithm = winners.vendor ? winners.vendor->algorithm : std::nullopt;
  if (why_not || !may_use_native(task.options) ||
      (winners.vendor && winners.vendor->verdict == VendorWinner::Verdict::won))
    return {winners.vendor ? tune::Origin::hit : tune::Origin::miss, std::nullopt, algorithm,
            why_not.has_value()};
  if (winners.native) {
    if (would_wait(task.options) || is_compiled(kernel_source(winners.native->config, task.problem)))
      return {tune::Origin::hit, winners.native->config};
    warn_once(
        fmt::format("some kernels of the store {} are not compiled for this release: run `warpwright tune` "
                    "again, which keeps the winners",
                    store.folder().string()));
  }

  // A vendor's record that never beat ours decides nothing. It only names the algorithm, if cuBLASLt is
  // chosen.
  Choice choice = Planner(store, task, is_compiled, has_vendor).without_a_winner();
  // Kernels with an activation ship with an addend only, which is skipped where beta is 0.
  if (const GemmProblem& problem = task.problem; !choice.config && choice.origin == tune::Origin::miss &&
                                                 problem.activation != Activation::none && !problem.bias &&
                                                 !problem.addend) {
    choice = Planner(store, with_addend(task), is_compiled, has_vendor).untuned();
    choice.with_addend = choice.config.has_value();
  }
  if (!choice.config) choice.algorithm = algorithm;
  return choice;
}

void record_miss(const GemmProblem& problem) {
  const auto file = environment("WARPWRIGHT_MISSES");
  if (!file) return;
  const std::string line = Json{{"warpwright_miss", 1}, {"problem", problem_to_json(problem)}}.dump() + '\n';
  static std::mutex mutex;
  static std::set<std::string> recorded;
  const std::scoped_lock lock(mutex);
  if (!recorded.insert(*file + line).second) return;
  // One short write to a file opened for appending: lines from several processes do not mix.
  std::ofstream stream(*file, std::ios::app);
  if (!(stream << line << std::flush)) warn_once(fmt::format("misses cannot be recorded in {}", *file));
}

}  // namespace warpwright::gemm
