// Python calls name no plan, so each finds its own here.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string_view>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "ops/gemm/problem.hpp"
#include "tune/counters.hpp"
#include "warpwright/plan.hpp"
#include "without_gil.hpp"

namespace warpwright::python {

// A `warpwright._settings.Settings`. A caster would fetch each field of such a subclass through Python.
using Settings = nanobind::tuple;

inline PlanOptions plan_options(int device, std::string_view backend, const Settings& settings) {
  if (settings.size() != 4) throw nanobind::type_error("settings have four fields");
  return {.device = device,
          .backend = parse_backend(backend),
          .tune = nanobind::cast<bool>(settings[0]),
          .sm_limit = nanobind::cast<int>(settings[1]),
          .batch_invariant = nanobind::cast<bool>(settings[2]),
          .beside_collectives = nanobind::cast<bool>(settings[3])};
}

inline std::size_t hash_sizes(std::initializer_list<std::int64_t> sizes) {
  std::size_t hash = 0;
  for (const std::int64_t size : sizes) hash = hash * 1000003 + static_cast<std::size_t>(size);
  return hash;
}

// `Plan(problem, options)`, built once until tuning stores another winner. The GIL guards the cache, and is
// released while planning. `Hash` hashes a problem.
template <class Plan, class Hash, class Problem>
Plan cached_plan(const Problem& problem, const PlanOptions& options) {
  using Key = std::pair<Problem, PlanOptions>;
  struct KeyHash {
    std::size_t operator()(const Key& key) const { return Hash{}(key.first); }
  };
  constexpr std::size_t kCapacity = 1 << 14;  // a server meets ever new token counts
  // Never destroyed, since at exit the driver may be gone first.
  static auto& plans = *new std::unordered_map<Key, Plan, KeyHash>;
  static std::uint64_t cached_generation = 0;

  const std::uint64_t generation = plan_generation();
  if (generation != cached_generation || plans.size() > kCapacity) plans.clear();
  cached_generation = generation;
  const Key key{problem, options};
  if (const auto found = plans.find(key); found != plans.end()) return found->second;

  std::optional<Plan> plan;
  without_gil([&] { plan.emplace(problem, options); });
  if (generation == plan_generation()) plans.emplace(key, *plan);
  return *plan;
}

}  // namespace warpwright::python
