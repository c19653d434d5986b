#include "gemm/covering.hpp"

#include <algorithm>
#include <span>

#include "gemm/candidates.hpp"
#include "gemm/fit.hpp"

namespace warpwright::gemm {
namespace {

using enum Store;

constexpr int kHopperSmemBytes = 227 * 1024;

constexpr Tiling streaming(int weight_rows, int tokens, int cluster_k = 1) {
  return {.rows = weight_rows,
          .cols = tokens,
          .consumers = 1,
          .swapped = true,
          .cluster_k = cluster_k,
          .store = direct,
          .staging = 0};
}

constexpr Tiling one_wave(int rows, int cols, int cluster_m, int cluster_n, int cluster_k = 1) {
  return {.rows = rows,
          .cols = cols,
          .consumers = rows / kMmaRows,
          .cluster_m = cluster_m,
          .cluster_n = cluster_n,
          .cluster_k = cluster_k,
          .store = staged,
          .staging = 0};
}

constexpr Tiling pingpong(int rows, int cols, int cluster_m, int cluster_n) {
  return {.rows = rows,
          .cols = cols,
          .pingpong = true,
          .cluster_m = cluster_m,
          .cluster_n = cluster_n,
          .store = staged};
}

constexpr Tiling short_tile(int rows, int cols) {
  return {.rows = rows, .cols = cols, .consumers = 1, .store = direct, .staging = 0};
}

constexpr Tiling kWide{.cluster_m = 2};
constexpr Tiling kWideStreamK{.cluster_m = 2, .stream_k = true, .store = staged};

// For each range of token counts, the tiles that the model picks most often over many models' layers.
// clang-format off
constexpr Tiling kForward[]{
    streaming(32, 16), streaming(48, 16), streaming(64, 16), streaming(48, 16, 4), short_tile(16, 112),
    streaming(40, 32), one_wave(64, 40, 1, 4), one_wave(64, 48, 1, 2), one_wave(64, 64, 1, 2),
    one_wave(64, 64, 1, 4), one_wave(64, 48, 1, 2, 4), pingpong(64, 112, 1, 2),
    one_wave(64, 96, 2, 1), one_wave(64, 128, 2, 1), one_wave(64, 144, 2, 1, 2), pingpong(128, 112, 1, 2),
    one_wave(128, 128, 2, 1), one_wave(128, 160, 2, 1), one_wave(128, 192, 2, 1), pingpong(128, 128, 2, 1),
    pingpong(128, 176, 2, 1), kWide};
constexpr Tiling kGated[]{
    short_tile(16, 64), short_tile(16, 112), one_wave(64, 64, 1, 2), pingpong(64, 112, 1, 2),
    pingpong(128, 112, 1, 2), one_wave(128, 128, 2, 1), pingpong(128, 176, 2, 1), kWideStreamK};
// clang-format on
constexpr Tiling kBackward[]{pingpong(128, 128, 2, 1), pingpong(128, 192, 2, 1), kWide};

std::vector<Tiling> covering_tilings(const Operands& operands) {
  std::span<const Tiling> shapes = kForward;
  if (operands.nonlinearity == Nonlinearity::swiglu) shapes = kGated;
  if (operands.a_major_m || operands.b_major_n) shapes = kBackward;
  std::vector<Tiling> tilings;
  for (const Tiling& shape : shapes) tilings.push_back(with_deepest_ring(shape, operands, kHopperSmemBytes));
  return tilings;
}

}  // namespace

std::vector<KernelSpec> covering_set() {
  std::vector<KernelSpec> specs;
  for (const Element type : {Element::bf16, Element::fp16}) {
    for (Operands operands :
         {Operands{}, Operands{.terms = true}, Operands{.nonlinearity = Nonlinearity::swiglu},
          Operands{.b_major_n = true}, Operands{.a_major_m = true, .b_major_n = true}}) {
      operands.input = operands.b_input = operands.output = type;
      for (const Tiling& tiling : covering_tilings(operands)) specs.push_back({tiling, operands});
    }
  }
  return specs;
}

std::vector<GemmConfig> covering_configs(const Task& task) {
  std::vector<GemmConfig> configs;
  if (why_not_native(task)) return configs;
  for (const Tiling& tiling : covering_tilings(operands_of(task.problem))) {
    // Each tile is for a range of token counts: it is mostly full, and several along M share their weights.
    const int tile_m = tiling.swapped ? tiling.cols : tiling.rows;
    if (tile_m > std::max<i64>(16, 2 * task.problem.m) || (tile_m < task.problem.m && tiling.cluster_m == 1))
      continue;
    if (const GemmConfig config = usual_config(tiling, task); fits(config, task)) configs.push_back(config);
  }
  return configs;
}

}  // namespace warpwright::gemm
