#include "ops/gemm/sm90/grid.hpp"

#include <algorithm>
#include <cmath>

#include "ops/gemm/problem.hpp"

namespace warpwright::gemm {
namespace {

constexpr int kMostPrefetchKib = 1 << 16;  // more than any L2 holds

std::size_t slots(const GemmConfig& config, const Geometry& geometry, const Grid& grid) {
  return grid.shared_patches == 0 ? 0 : grid.workers * geometry.cluster * config.tiling.consumers;
}

}  // namespace

std::array<std::int64_t, 3> column_runs(const GemmProblem& problem) {
  if (is_gated(problem.activation) || problem.parts[0] == 0) return {output_columns(problem)};
  return problem.parts;
}

int usual_cluster_capacity(int sms, int cluster) {
  // The SMs, of an H200's 132, that the driver says clusters of 1 to 8 blocks can fill.
  constexpr std::array<int, 8> kReachable{132, 132, 117, 120, 110, 102, 105, 120};
  return sms * kReachable.at(cluster - 1) / kReachable[0] / cluster;
}

double busy_experts(const GemmProblem& problem) {
  if (problem.experts <= 1) return 1;
  const auto experts = static_cast<double>(problem.experts);
  return std::max(1.0, experts * (1 - std::pow(1 - 1 / experts, problem.m)));
}

std::int64_t most_rows_of_a_matrix(const GemmProblem& problem) {
  if (problem.experts <= 1) return problem.m;
  return std::min<i64>(problem.m, std::llround(2 * static_cast<double>(problem.m) / busy_experts(problem)));
}

std::int64_t tiles_along_m(const GemmProblem& problem, std::int64_t height) {
  if (problem.experts <= 1) return ceil_div(problem.m, height);
  const double busy = busy_experts(problem);
  const double most = 2 * static_cast<double>(problem.m) / busy / static_cast<double>(height);
  const double whole = std::floor(most);
  return std::llround(busy * (whole + 1) * (most - whole / 2) / most);
}

bool keeps_pace(const GemmProblem& problem) { return problem.experts > 0 && problem.k >= 1024; }

Grid grid_of(const GemmConfig& config, const Geometry& geometry, const GemmProblem& problem, int capacity) {
  const Tiling& tiling = config.tiling;
  Grid grid{.tiles_m = tiles_along_m(problem, geometry.tile_m)};
  for (const i64 width : column_runs(problem)) grid.tiles_n += ceil_div<i64>(width, geometry.out_n);
  grid.patches_m = tiles_along_m(problem, i64{geometry.tile_m} * tiling.cluster_m);
  grid.patches_n = ceil_div<i64>(grid.tiles_n, tiling.cluster_n);
  grid.patches = problem.batch * grid.patches_m * grid.patches_n;
  grid.steps =
      ceil_div<i64>(problem.grouped_k ? ceil_div(problem.k, problem.batch) : problem.k, tiling.tile_k);

  const i64 most = std::max(1, capacity * config.waves);
  if (problem.experts > 0) {
    grid.workers = std::min(most, problem.m * grid.patches_n);  // each row may have an expert to itself
  } else if (config.split_k > 1) {
    grid.workers = grid.patches * config.split_k;
    grid.shared_patches = grid.patches;
  } else if (tiling.stream_k && config.waves > 0 && grid.patches % most != 0) {
    // Sharing one full wave along with the partial one cuts a patch at most once.
    grid.shared_patches = std::min(grid.patches, grid.patches % most + most);
    grid.workers = std::min(most, grid.shared_patches * grid.steps);
  } else if (config.waves == 0) {
    grid.workers = grid.patches;
  } else if (config.waves > geometry.blocks_per_sm) {
    grid.workers = std::min(most, grid.patches);  // they queue, with the longest first
  } else {
    // The fewest workers that need no more rounds: idle SMs leave power and bandwidth to the others.
    grid.workers = ceil_div(grid.patches, ceil_div(grid.patches, most));
  }
  return grid;
}

Schedule schedule_of(const GemmConfig& config, const Grid& grid) {
  return {.order = {static_cast<int>(grid.patches_m), static_cast<int>(grid.patches_n), config.group_m},
          .steps = static_cast<int>(grid.steps),
          .workers = static_cast<int>(grid.workers),
          .whole_patches = static_cast<int>(grid.patches - grid.shared_patches),
          .shared_patches = static_cast<int>(grid.shared_patches)};
}

Divisor alternating_wave(GemmConfig config, const Geometry& geometry, const GemmProblem& problem,
                         int capacity) {
  config.waves = 1;  // so that queueing more blocks changes no bits
  const Grid grid = grid_of(config, geometry, problem, capacity);
  return Divisor(static_cast<int>(config.alternate_k ? grid.workers : grid.patches));
}

std::optional<FirstRuns> first_runs(const GemmConfig& config, const Geometry& geometry,
                                    const GemmProblem& problem, const Grid& grid) {
  const Tiling& tiling = config.tiling;
  const Operands operands = operands_of(problem);
  const bool starts_evenly = !tiling.stream_k || config.split_k > 1;
  if (!has_first_runs(operands) || !starts_evenly || problem.batch > 1 || part_count(problem) > 1)
    return std::nullopt;
  const i64 element_bytes = bits(operands.b.element) / 8;
  const i64 row_bytes = storage_b(problem).row_stride * element_bytes;
  const i64 shares = i64{tiling.cluster_k} * config.split_k;
  const i64 depth = std::min(problem.k / shares, grid.steps / shares * tiling.tile_k);
  const i64 patches_n =
      ceil_div(grid.workers / config.split_k, std::min<i64>(grid.patches_m, config.group_m));
  const i64 columns = std::min(problem.n, patches_n * tiling.cluster_n * geometry.tile_n);
  const i64 most = std::min(config.prefetch_kib, kMostPrefetchKib) * 1024 / FirstRuns::kRunBytes / shares;
  const i64 along = (operands.b_major_n ? columns : depth) * element_bytes / FirstRuns::kRunBytes;
  if (along == 0) return std::nullopt;
  const i64 rows = operands.b_major_n ? std::min(most / along, depth) : columns;
  return FirstRuns{.row_bytes = row_bytes,
                   .share_bytes = depth * (operands.b_major_n ? row_bytes : element_bytes),
                   .rows = Divisor(static_cast<int>(std::max<i64>(rows, 1))),
                   .shares = Divisor(static_cast<int>(shares)),
                   .count = static_cast<u32>(std::min(most, rows * along) * shares)};
}

std::size_t flag_bytes(const GemmConfig& config, const Geometry& geometry, const Grid& grid) {
  return round_up<std::size_t>(slots(config, geometry, grid) * sizeof(u64), 256);
}

std::size_t workspace_bytes(const GemmConfig& config, const Geometry& geometry, const Grid& grid) {
  return flag_bytes(config, geometry, grid) +
         slots(config, geometry, grid) * geometry.accumulators * kWarpgroup * sizeof(float);
}

}  // namespace warpwright::gemm
