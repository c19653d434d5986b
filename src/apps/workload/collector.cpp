#include "apps/workload/collector.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>
#include <utility>
#include <vector>

#include "ops/gemm/problem.hpp"

namespace warpwright {
namespace {

constexpr std::int64_t kMaxTokens = (std::int64_t{1} << 31) - 1;
constexpr std::size_t kMaxNameLength = 60;
constexpr std::size_t kMaxWarnings = 20;

void set_input_type(GemmProblem& problem, DType dtype) {
  // Of the outputs that a source can state, only fp32 goes with every input type.
  const bool widened = size_bytes(problem.dtype) < 4 && problem.out_dtype == DType::fp32;
  if (problem.dtype != dtype && !widened) problem.out_dtype.reset();
  const Scaling scaling = is_scaled(problem) ? problem.scaling : kUsualScaling;
  problem.dtype = dtype;
  problem.b_dtype.reset();
  problem.scaling = is_scaled(problem) ? scaling : Scaling::tensor;
}

void apply_options(const ShapeOptions& options, GemmProblem& problem) {
  if (options.dtype) set_input_type(problem, *options.dtype);
  if (options.scaling && is_scaled(problem)) problem.scaling = *options.scaling;
  if (!is_fp8(problem.dtype) || problem.scaling == Scaling::block) problem.fast_accumulation = false;
}

// `accelerate` fuses 16-bit layers, and `grouped_linear` 8-bit ones too.
bool can_be_fused(const GemmProblem& problem) {
  return size_bytes(problem.dtype) == 2 || (is_scaled(problem) && problem.experts > 0);
}

void merge_calls(std::vector<AcceleratedCall>& calls, std::vector<AcceleratedCall> more) {
  for (AcceleratedCall& call : more) {
    call.problem = canonical(call.problem);
    if (std::ranges::count(calls, call.problem, &AcceleratedCall::problem) == 0)
      calls.push_back(std::move(call));
  }
}

void add_count(std::int64_t& total, std::int64_t count) {
  if (__builtin_add_overflow(total, count, &total))
    throw std::invalid_argument("a product's counts add up to over 2^63");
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

std::size_t hash_of(const GemmProblem& problem) {
  std::size_t hash = static_cast<std::size_t>(problem.dtype) << 8U | static_cast<std::size_t>(problem.layout);
  const auto mix = [&](std::int64_t value) {
    hash = (hash ^ (hash >> 29U) ^ static_cast<std::size_t>(value)) * 0x9E3779B97F4A7C15;
  };
  for (const std::int64_t size :
       {problem.m, problem.n, problem.k, problem.batch, problem.parts[0], problem.parts[1], problem.experts})
    mix(size);
  for (const Strides* strides : {&problem.a, &problem.b, &problem.c, &problem.d}) {
    mix(strides->row.value_or(-1));
    mix(strides->batch.value_or(-1));
  }
  return hash;
}

GemmProblem input_gradient(const GemmProblem& forward) {
  return {.m = forward.m,
          .n = forward.k,
          .k = forward.n,
          .batch = forward.batch,
          .dtype = forward.dtype,
          .layout = Layout::nn,
          .experts = forward.experts};
}

GemmProblem weight_gradient(GemmProblem forward) {
  if (forward.experts > 0 && forward.m > 0) {
    const std::int64_t rows = forward.m;
    forward.m = (rows - 1) / forward.experts + 1;
    forward.batch = (rows - 1) / forward.m + 1;
  }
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
  found_any_ = false;
  earlier_warnings_ = workload_.warnings.size();
}

void Collector::add(WorkItem item, std::int64_t line) {
  apply_options(options_, item.problem);
  for (AcceleratedCall& call : item.accelerated) {
    if (!call.is_final) apply_options(options_, call.problem);
  }
  merge(std::move(item), line);
}

void Collector::add_with_gradients(const WorkItem& item, std::int64_t line, DType gradient_type) {
  add(item, line);
  if (!options_.training || item.problem.layout != Layout::nt) return;
  GemmProblem forward = item.problem;
  forward.dtype = options_.dtype.value_or(forward.dtype);
  // Hopper multiplies 8-bit values in the forward layout alone.
  if (is_scaled(forward)) forward.dtype = gradient_type;
  const std::string prefix = item.name.empty() ? "" : item.name + " ";
  merge({.name = prefix + "dgrad", .problem = input_gradient(forward), .count = item.count}, line);
  merge({.name = prefix + "wgrad", .problem = weight_gradient(forward), .count = item.count}, line);
}

void Collector::merge(WorkItem item, std::int64_t line) {
  const GemmProblem& problem = item.problem;
  try {
    validate(problem);
  } catch (const std::invalid_argument& error) {
    skip(line, describe(problem), error.what(), item.count);
    return;
  }
  if (std::min({problem.m, problem.n, problem.k, problem.batch}) == 0) {
    skip(line, describe(problem), "an empty product has nothing to time", item.count);
    return;
  }
  item.problem = canonical(item.problem);
  if (auto why = why_no_tensor_core_takes(problem)) {
    skip(line, describe(problem), std::move(*why), item.count);
    return;
  }
  found_any_ = true;
  std::vector<AcceleratedCall> calls = std::exchange(item.accelerated, {});
  if (!can_be_fused(problem))
    std::erase_if(calls, [](const AcceleratedCall& call) { return !call.is_final; });
  if (WorkItem* merged = find(problem)) {
    add_count(merged->count, item.count);
    merge_name(merged->name, item.name);
    merge_calls(merged->accelerated, std::move(calls));
    return;
  }
  merge_calls(item.accelerated, std::move(calls));
  item_index_.emplace(hash_of(problem), workload_.items.size());
  workload_.items.push_back(std::move(item));
  check_size();
}

WorkItem* Collector::find(const GemmProblem& problem) {
  for (auto [entry, last] = item_index_.equal_range(hash_of(problem)); entry != last; ++entry) {
    if (WorkItem& item = workload_.items[entry->second]; item.problem == problem) return &item;
  }
  return nullptr;
}

Workload Collector::finish() && {
  for (WorkItem& item : workload_.items) {
    std::erase_if(item.accelerated,
                  [&](const AcceleratedCall& call) { return find(call.problem) != nullptr; });
  }
  return std::move(workload_);
}

void Collector::skip(std::int64_t line, std::string what, std::string reason, std::int64_t count) {
  found_any_ = true;
  const auto [entry, is_new] = skipped_index_.try_emplace(what + '\n' + reason, workload_.skipped.size());
  if (is_new) {
    workload_.skipped.push_back({source().source, line, std::move(what), std::move(reason), count});
    check_size();
  } else {
    add_count(workload_.skipped[entry->second].count, count);
  }
}

void Collector::warn(const std::string& message) {
  std::vector<std::string>& warnings = workload_.warnings;
  const std::size_t so_far = warnings.size() - earlier_warnings_;
  if (so_far > kMaxWarnings) return;
  std::string full = fmt::format("{}: {}", source().source, message);
  if (std::ranges::find(warnings, full) != warnings.end()) return;
  warnings.push_back(so_far < kMaxWarnings ? std::move(full)
                                           : source().source + ": further warnings are left out");
}

void Collector::check_size() const {
  if (workload_.items.size() + workload_.skipped.size() > kMaxProducts) {
    throw std::invalid_argument(fmt::format("there are over {} distinct products, the limit", kMaxProducts));
  }
}

}  // namespace warpwright
