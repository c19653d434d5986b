#include "ops/gemm/sm90/config.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <nlohmann/json.hpp>

#include "ops/gemm/problem.hpp"

namespace warpwright::gemm {
namespace {

constexpr std::array<const char*, 3> kStoreModes{"direct", "staged", "overlapped"};

// Calls visit(name, member) for each member but the store, which is kept by name, and consumers_k, which is
// left out where it is 1.
template <class Config, class Visit>
void for_each_number(Config& config, Visit visit) {
  auto& tiling = config.tiling;
  visit("rows", tiling.rows);
  visit("cols", tiling.cols);
  visit("depth", tiling.tile_k);
  visit("stages", tiling.stages);
  visit("consumers", tiling.consumers);
  visit("pingpong", tiling.pingpong);
  visit("swapped", tiling.swapped);
  visit("cluster_m", tiling.cluster_m);
  visit("cluster_n", tiling.cluster_n);
  visit("cluster_k", tiling.cluster_k);
  visit("stream_k", tiling.stream_k);
  visit("staging", tiling.staging);
  visit("waves", config.waves);
  visit("group_m", config.group_m);
  visit("split_k", config.split_k);
  visit("evict_b", config.evict_b);
  visit("prefetch_kib", config.prefetch_kib);
  visit("alternate_k", config.alternate_k);
}

bool even(const Storage& stored) {
  return stored.row_stride % 2 == 0 && (stored.batch == 1 || stored.batch_stride % 2 == 0);
}

OperandFormat as_compiled(OperandFormat format) {
  if (format.scale == kTensorScale) format.scale = kRowScales;
  return format;
}

Nonlinearity nonlinearity_of(Activation activation) {
  static_assert(fmt::underlying(Nonlinearity::silu) == fmt::underlying(Activation::silu));
  if (activation == Activation::clamped_swiglu) return Nonlinearity::clamped_silu;
  if (activation == Activation::geglu) return Nonlinearity::gelu_tanh;
  return activation == Activation::swiglu ? Nonlinearity::silu : static_cast<Nonlinearity>(activation);
}

// One size serves most models, so that they share the shipped kernels.
int expert_slots_for(i64 experts) {
  constexpr u64 kUsualExpertSlots = 256;
  return experts == 0 ? 0
                      : static_cast<int>(std::bit_ceil(std::clamp<u64>(experts, kUsualExpertSlots, 1 << 20)));
}

// Each gives the C++ that makes the value.
std::string source_text(Element element) { return fmt::format("Element({})", fmt::underlying(element)); }

std::string source_text(OperandFormat format) {
  return fmt::format("{{.element = {}, .scale = {{.element = {}, .rows = {}, .depth = {}}}}}",
                     source_text(format.element), source_text(format.scale.element), format.scale.rows,
                     format.scale.depth);
}

std::string source_text(const EpilogueSpec& epilogue) {
  std::string steps;
  for (const Step step : epilogue.steps) steps += fmt::format("Step({}), ", fmt::underlying(step));
  return fmt::format("{{.steps = {{{}}}, .activation = Nonlinearity({})}}", steps,
                     fmt::underlying(epilogue.activation));
}

std::string source_text(const Tiling& t) {
  return fmt::format(
      "{{.rows = {}, .cols = {}, .tile_k = {}, .stages = {}, .consumers = {}, .pingpong = {}, .swapped = {}, "
      ".cluster_m = {}, .cluster_n = {}, .cluster_k = {}, .stream_k = {}, .store = StoreMode({}), .staging = "
      "{}, .consumers_k = {}}}",
      t.rows, t.cols, t.tile_k, t.stages, t.consumers, t.pingpong, t.swapped, t.cluster_m, t.cluster_n,
      t.cluster_k, t.stream_k, fmt::underlying(t.store), t.staging, t.consumers_k);
}

std::string source_text(const Operands& o) {
  return fmt::format(
      "{{.a = {}, .b = {}, .output = {}, .epilogue = {}, .a_major_m = {}, .b_major_n = {}, .even = {}, "
      ".promoted = {}, .expert_slots = {}, .norm = {}, .constant_b = {}}}",
      source_text(o.a), source_text(o.b), source_text(o.output), source_text(o.epilogue), o.a_major_m,
      o.b_major_n, o.even, o.promoted, o.expert_slots, o.norm, o.constant_b);
}

}  // namespace

int Task::usable_sms() const {
  return options.sm_limit > 0 ? std::min(options.sm_limit, device.sm_count) : device.sm_count;
}

ScaleGrid scale_grid(const Scales& scales, OperandFormat format) {
  return {scales.data, scales.batch_stride, format.scale.rows > 0 ? scales.row_stride : 0,
          format.block_scaled() ? scales.k_stride : 0};
}

EpilogueSpec epilogue_of(const GemmProblem& problem) {
  const bool gated = is_gated(problem.activation);
  // Quantised layers, and those of a decode step, share their kernels with and without a bias.
  const bool shares = (is_scaled(problem) && problem.experts == 0) || is_widened(problem) ||
                      (problem.constant_b && !gated && problem.experts == 0) ||
                      problem.activation == Activation::clamped_swiglu;
  return epilogue_of(problem.bias || problem.addend || shares, gated, nonlinearity_of(problem.activation));
}

Operands operands_of(const GemmProblem& problem) {
  OperandFormat b = b_format(problem);
  if (is_widened(problem) && !b.packed()) b.scale = kRowBlockScales;  // the launch says which are the same
  const bool even_parts = std::ranges::all_of(problem.parts, [](auto width) { return width % 2 == 0; });
  return {.a = as_compiled(a_format(problem)),
          .b = as_compiled(b),
          .output = element_of(output_type(problem)),
          .epilogue = epilogue_of(problem),
          .a_major_m = a_transposed(problem.layout),
          .b_major_n = !b_transposed(problem.layout),
          .even = even_parts && output_columns(problem) % 2 == 0 && even(storage_d(problem)) &&
                  even(storage_c(problem)),
          .promoted = is_scaled(problem) && (b.block_scaled() || (b.fp8() && !problem.fast_accumulation)),
          .expert_slots = expert_slots_for(expert_count(problem)),
          .norm = problem.norm,
          .constant_b = problem.constant_b && !is_widened(problem)};
}

gpu::KernelSource kernel_source(const KernelSpec& spec) {
  const Geometry geometry = geometry_of(spec);
  Operands operands = spec.operands;
  operands.even |= spec.tiling.swapped;  // a swapped tile moves no pairs, so one kernel serves both
  const std::string name =
      fmt::format("warpwright_gemm_{}x{}x{}", geometry.tile_m, geometry.tile_n, spec.tiling.tile_k);
  return {name, fmt::format(R"(#include "kernels/gemm/gemm.cuh"
using namespace warpwright;
using namespace warpwright::gemm;
constexpr KernelSpec kSpec{{.tiling = {},
                           .operands = {}}};
extern "C" __global__ void __launch_bounds__({}, {}) {}(const __grid_constant__ GemmParams params) {{
  run_block<kSpec>(params);
}}
)",
                            source_text(spec.tiling), source_text(operands), geometry.threads,
                            geometry.blocks_per_sm, name)};
}

gpu::KernelSource kernel_source(const GemmConfig& config, const GemmProblem& problem) {
  return kernel_source({config.tiling, operands_of(problem)});
}

bool takes_one_tile(const Tiling& tiling) {
  return tiling.cluster_k > 1 || (tiling.store != StoreMode::direct && tiling.staging == 0);
}

GemmConfig as_launched(GemmConfig config, const Task& task) {
  const bool may_queue =
      config.waves > 0 && !config.tiling.stream_k && task.usable_sms() == task.device.sm_count;
  if (task.options.beside_collectives && may_queue) config.waves = kMostWaves;
  return config;
}

std::string schedule_name(const GemmConfig& config) {
  if (config.tiling.cluster_k > 1 || config.split_k > 1) return "split-k";
  if (config.tiling.stream_k) return "stream-k";
  return config.waves == 0 ? "tiled" : "persistent";
}

std::string describe(const GemmConfig& config) {
  const Tiling& t = config.tiling;
  std::string text = fmt::format("{}x{}x{}{} s{} {}", t.swapped ? t.cols : t.rows,
                                 t.swapped ? t.rows : t.cols, t.tile_k, t.swapped ? " swapped" : "", t.stages,
                                 t.pingpong ? "pingpong" : fmt::format("w{}", t.consumers));
  if (t.consumers_k > 1) text += fmt::format("k{}", t.consumers_k);
  if (t.cluster_m * t.cluster_n > 1) text += fmt::format(" c{}x{}", t.cluster_m, t.cluster_n);
  text += fmt::format(" {}", kStoreModes.at(static_cast<std::size_t>(t.store)));
  if (t.store != StoreMode::direct) text += std::to_string(t.staging);
  if (t.cluster_k > 1) {
    text += fmt::format(" cluster-split{}", t.cluster_k);
  } else if (config.split_k > 1) {
    text += fmt::format(" split{}", config.split_k);
  } else {
    text += fmt::format(" {}{}", schedule_name(config), config.waves > 0 ? std::to_string(config.waves) : "");
  }
  text += fmt::format(" g{}", config.group_m);
  if (config.evict_b) text += " evict";
  if (config.prefetch_kib > 0) text += fmt::format(" pf{}", config.prefetch_kib);
  return config.alternate_k ? text + " alternate" : text;
}

Json config_to_json(const GemmConfig& config) {
  Json json{{"store", kStoreModes.at(static_cast<std::size_t>(config.tiling.store))}};
  for_each_number(config, [&](const char* key, const auto& member) { json[key] = member; });
  if (config.tiling.consumers_k > 1) json["consumers_k"] = config.tiling.consumers_k;
  return json;
}

GemmConfig config_from_json(const Json& json) {
  GemmConfig config;
  const auto store = json.at("store").get<std::string>();
  const auto* found = std::ranges::find(kStoreModes, store);
  if (found == kStoreModes.end())
    throw std::invalid_argument(fmt::format("unknown kind of store '{}'", store));
  config.tiling.store = static_cast<StoreMode>(found - kStoreModes.begin());
  for_each_number(config, [&](const char* key, auto& member) { member = json.value(key, member); });
  config.tiling.consumers_k = json.value("consumers_k", 1);
  return config;
}

}  // namespace warpwright::gemm
