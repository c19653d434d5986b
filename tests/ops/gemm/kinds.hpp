// One config of each kind, for tests to force.
#pragma once

#include <ostream>
#include <string>
#include <vector>

#include "ops/gemm/problem.hpp"
#include "ops/gemm/sm90/candidates.hpp"
#include "ops/gemm/sm90/fit.hpp"

namespace warpwright::test {

struct Kind {
  std::string name;
  gemm::GemmConfig config;

  // With the most columns and stages that this problem leaves room for, and at most the kind's own.
  [[nodiscard]] gemm::GemmConfig for_problem(const GemmProblem& problem) const {
    gemm::GemmConfig fitted = config;
    gemm::Tiling& t = fitted.tiling;
    const gemm::Operands operands = gemm::operands_of(problem);
    if (is_scaled(problem)) t.tile_k *= 2;
    while (t.cols % gemm::column_step(operands, t.cols) != 0 ||
           gemm::loop_registers({t, operands}, gemm::geometry_of({t, operands})) >
               gemm::most_loop_registers(t, operands)) {
      t.cols -= 8;
    }
    while (gemm::geometry_of({t, operands}).smem_bytes > 227 * 1024) --t.stages;
    return fitted;
  }

  friend std::ostream& operator<<(std::ostream& out, const Kind& kind) { return out << kind.name; }
};

inline gpu::Device h200() {
  return {.name = "NVIDIA H200",
          .architecture = 90,
          .sm_count = 132,
          .smem_bytes = 227 * 1024,
          .l2_bytes = 60 << 20};
}

// clang-format off
inline std::vector<Kind> kinds() {
  using enum gemm::StoreMode;
  return {
      {"persistent", {.tiling = {.cluster_m = 2}, .prefetch_kib = 4096, .alternate_k = true}},
      {"tiled", {.tiling = {.cols = 128, .store = staged}, .waves = 0, .group_m = 3}},
      {"odd_width", {.tiling = {.rows = 256, .cols = 168, .cluster_n = 2, .store = staged, .staging = 0}, .waves = 0,
                     .prefetch_kib = 2048}},
      {"partly_held", {.tiling = {.rows = 256, .cols = 144, .staging = 1}, .waves = 3}},
      {"swapped", {.tiling = {.rows = 256, .cols = 88, .swapped = true, .cluster_m = 2}, .evict_b = true}},
      {"three_consumers", {.tiling = {.rows = 192, .cols = 112, .consumers = 3, .cluster_m = 2, .cluster_n = 2}}},
      {"pingpong", {.tiling = {.cols = 160, .stages = 5, .pingpong = true, .cluster_n = 2, .store = staged}}},
      {"two_per_sm", {.tiling = {.rows = 64, .cols = 48, .tile_k = 128, .stages = 3, .consumers = 1, .cluster_n = 4,
                                 .store = direct}, .waves = 2}},
      {"short_tile", {.tiling = {.rows = 16, .cols = 32, .tile_k = 256, .consumers = 1, .store = direct}, .waves = 4}},
      {"short_swapped", {.tiling = {.rows = 40, .cols = 8, .tile_k = 128, .consumers = 1, .swapped = true,
                                    .store = direct}, .prefetch_kib = 8192}},
      {"cluster_split_small", {.tiling = {.cols = 24, .stages = 5, .consumers = 1, .swapped = true, .cluster_k = 3,
                                          .store = direct}, .waves = 0, .prefetch_kib = 4096}},
      {"cluster_split_staged", {.tiling = {.cols = 208, .cluster_m = 2, .cluster_k = 2, .store = staged,
                                           .staging = 0}, .waves = 0}},
      {"cluster_split_eight", {.tiling = {.cols = 64, .swapped = true, .cluster_k = 8, .store = direct}, .waves = 0}},
      {"stream_k", {.tiling = {.cluster_m = 2, .stream_k = true, .store = staged}}},
      {"stream_k_small", {.tiling = {.rows = 64, .cols = 16, .stages = 8, .consumers = 1, .swapped = true,
                                     .stream_k = true, .store = direct}}},
      {"workspace_split", {.tiling = {.cols = 64, .stream_k = true}, .split_k = 3}},
  };
}
// clang-format on

inline Kind kind_named(const std::string& name) {
  for (const Kind& kind : kinds()) {
    if (kind.name == name) return kind;
  }
  throw std::invalid_argument("no kind is named " + name);
}

}  // namespace warpwright::test
