#include "workload/collector.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

#include "base/problem.hpp"

namespace warpwright {
namespace {

constexpr std::int64_t kMaxTokens = (std::int64_t{1} << 31) - 1;
constexpr std::size_t kMaxNameLength = 60;

void set_input_type(GemmProblem& problem, DType dtype) {
  // Of the outputs that a source can state, only fp32 goes with every input type.
  const bool widened = size_bytes(problem.dtype) < 4 && problem.out_dtype == DType::fp32;
  if (problem.dtype != dtype && !widened) problem.out_dtype.reset();
  problem.dtype = dtype;
}

// Items that are tuned in different forms stay apart, even where their plain problems agree.
std::string merge_key(const WorkItem& item) {
  std::string key = describe(item.problem);
  if (item.accelerated) key += "|" + describe(*item.accelerated);
  if (item.scales != ScaleKind::unstated) key += fmt::format("|{}", name(item.scales));
  if (item.experts) key += fmt::format("|{}/{}", item.experts->rows, item.experts->experts);
  return key;
}

void merge_name(std::string& names, const std::string& name) {
  if (names.empty()) {
    names = name;
  } else if (!name.empty() && !names.ends_with("...") &&
             (", " + names + ", ").find(", " + name + ", ") == std::string::npos) {
    names += names.size() + name.size() < kMaxNameLength ? ", " + name : ", ...";
  }
}

}  // namespace

std::string_view name(ScaleKind scales) {
  constexpr std::array<std::string_view, 4> kNames{"unstated", "tensor", "row", "block"};
  return kNames.at(static_cast<std::size_t>(scales));
}

GemmProblem input_gradient(const GemmProblem& forward) {
  return {.m = forward.m,
          .n = forward.k,
          .k = forward.n,
          .batch = forward.batch,
          .dtype = forward.dtype,
          .layout = Layout::nn};
}

GemmProblem weight_gradient(const GemmProblem& forward) {
  return {.m = forward.n,
          .n = forward.k,
          .k = forward.m,
          .batch = forward.batch,
          .dtype = forward.dtype,
          .layout = Layout::tn};
}

Collector::Collector(ShapeOptions options) : options_(std::move(options)) {
  if (options_.tokens.empty()) throw std::invalid_argument("the list of token counts is empty");
  std::vector<std::int64_t> distinct;
  for (const std::int64_t tokens : options_.tokens) {
    if (tokens < 1 || tokens > kMaxTokens) {
      throw std::invalid_argument(fmt::format("tokens must be from 1 to {}, not {}", kMaxTokens, tokens));
    }
    if (std::ranges::find(distinct, tokens) == distinct.end()) distinct.push_back(tokens);
  }
  options_.tokens = std::move(distinct);
  if (options_.tp < 1 || options_.tp > kMaxTokens) {
    throw std::invalid_argument(
        fmt::format("the tensor-parallel size must be from 1 to {}, not {}", kMaxTokens, options_.tp));
  }
}

void Collector::begin(const std::string& source) {
  workload_.sources.push_back({.source = source});
  skipped_index_.clear();
  found_ = 0;
}

void Collector::add(WorkItem item, std::int64_t line) {
  if (options_.dtype) {
    set_input_type(item.problem, *options_.dtype);
    if (item.accelerated) set_input_type(*item.accelerated, *options_.dtype);
  }
  merge(std::move(item), line);
}

void Collector::add_with_gradients(const WorkItem& item, std::int64_t line, DType gradient_type) {
  add(item, line);
  if (!options_.training || item.problem.layout != Layout::nt) return;
  GemmProblem forward = item.problem;
  forward.dtype = options_.dtype.value_or(forward.dtype);
  // Hopper multiplies 8-bit values in the forward layout alone.
  if (size_bytes(forward.dtype) == 1) forward.dtype = gradient_type;
  const std::string prefix = item.name.empty() ? "" : item.name + " ";
  merge({.name = prefix + "dgrad",
         .problem = input_gradient(forward),
         .count = item.count,
         .experts = item.experts},
        line);
  merge({.name = prefix + "wgrad",
         .problem = weight_gradient(forward),
         .count = item.count,
         .experts = item.experts},
        line);
}

void Collector::merge(WorkItem item, std::int64_t line) {
  const GemmProblem& problem = item.problem;
  try {
    validate(problem);
  } catch (const std::invalid_argument& error) {
    skip(line, describe(problem), error.what());
    return;
  }
  if (std::min({problem.m, problem.n, problem.k, problem.batch}) == 0) {
    skip(line, describe(problem), "an empty product has nothing to time");
    return;
  }
  ++found_;
  item.problem = canonical(item.problem);
  if (size_bytes(problem.dtype) != 2) item.accelerated.reset();
  if (size_bytes(problem.dtype) != 1) item.scales = ScaleKind::unstated;
  if (item.accelerated) item.accelerated = canonical(*item.accelerated);
  const auto [entry, is_new] = item_index_.try_emplace(merge_key(item), workload_.items.size());
  if (is_new) {
    workload_.items.push_back(std::move(item));
    check_size();
    return;
  }
  WorkItem& merged = workload_.items[entry->second];
  if (__builtin_add_overflow(merged.count, item.count, &merged.count)) {
    throw std::invalid_argument(fmt::format("the counts of {} add up to over 2^63", describe(problem)));
  }
  merge_name(merged.name, item.name);
}

void Collector::skip(std::int64_t line, std::string what, std::string reason) {
  ++found_;
  const auto [entry, is_new] = skipped_index_.try_emplace(what + '\n' + reason, workload_.skipped.size());
  if (is_new) {
    workload_.skipped.push_back({source().source, line, std::move(what), std::move(reason)});
    check_size();
  } else {
    ++workload_.skipped[entry->second].count;
  }
}

void Collector::warn(const std::string& message) {
  std::string full = fmt::format("{}: {}", source().source, message);
  if (std::ranges::find(workload_.warnings, full) == workload_.warnings.end()) {
    workload_.warnings.push_back(std::move(full));
  }
}

void Collector::check_size() const {
  if (workload_.items.size() + workload_.skipped.size() > kMaxProducts) {
    throw std::invalid_argument(fmt::format("there are over {} distinct products, the limit", kMaxProducts));
  }
}

}  // namespace warpwright
