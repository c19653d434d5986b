#include "gemm/candidates.hpp"

#include <algorithm>
#include <array>

#include "base/problem.hpp"
#include "gemm/fit.hpp"
#include "gemm/grid.hpp"

namespace warpwright::gemm {
namespace {

constexpr int kUsualPrefetchKib = 4096;

// How consumers hold a tile's rows, and the most columns that their registers then allow.
struct Crew {
  int rows, consumers;
  bool pingpong;
  int most_cols;
};

constexpr std::array<Crew, 7> kCrews{{{64, 1, false, 256},
                                      {128, 1, false, 64},
                                      {128, 2, false, 256},
                                      {192, 3, false, 192},
                                      {256, 2, false, 200},
                                      {64, 2, true, 256},
                                      {128, 2, true, 192}}};

constexpr std::array<std::pair<int, int>, 6> kMulticasts{{{1, 1}, {2, 1}, {1, 2}, {2, 2}, {4, 1}, {1, 4}}};

class Generator {
 public:
  explicit Generator(const Task& task)
      : task_(task), problem_(task.problem), operands_(operands_of(problem_)), sms_(task.usable_sms()) {}

  std::vector<GemmConfig> run() {
    for (const bool swapped : {false, true}) {
      const i64 along_rows = swapped ? problem_.n : problem_.m;
      for (const Crew& crew : kCrews) {
        if (crew.rows >= along_rows + kMmaRows) continue;
        Tiling tiling{
            .rows = crew.rows, .consumers = crew.consumers, .pingpong = crew.pingpong, .swapped = swapped};
        if (along_rows < kMmaRows) {
          if (crew.pingpong) continue;
          tiling.rows = static_cast<int>(round_up<i64>(along_rows, 8));
        }
        add_clusters(tiling, crew.most_cols);
      }
    }
    // A few tokens against short tiles of weights: these spread over all SMs without dividing K.
    for (int rows = 16; rows < kMmaRows && problem_.m <= kMmaRows; rows += 8) {
      const i64 tiles = problem_.batch * ceil_div<i64>(problem_.n, rows);
      if (tiles <= 2 * sms_ && rows < problem_.n)
        add_clusters({.rows = rows, .consumers = 1, .swapped = true}, kMmaRows);
    }
    return std::move(found_);
  }

 private:
  void add_clusters(Tiling tiling, int most_cols) {
    const i64 row_tiles = ceil_div<i64>(tiling.swapped ? problem_.n : problem_.m, tiling.rows);
    for (const auto& [cluster_m, cluster_n] : kMulticasts) {
      tiling.cluster_m = cluster_m;
      tiling.cluster_n = cluster_n;
      const int row_cluster = tiling.swapped ? cluster_n : cluster_m;
      if (row_cluster > row_tiles) continue;
      const i64 row_patches = problem_.batch * ceil_div<i64>(row_tiles, row_cluster);
      for (const int cluster_k : {1, 2, 3, 4, 6, 8}) {
        const int cluster = cluster_m * cluster_n * cluster_k;
        if (cluster > 8 || (cluster_k > 1 && (tiling.pingpong || row_patches * cluster > 2 * sms_))) continue;
        tiling.cluster_k = cluster_k;
        add_widths(tiling, most_cols, row_patches, usual_cluster_capacity(static_cast<int>(sms_), cluster));
      }
    }
  }

  void add_widths(Tiling tiling, int most_cols, i64 row_patches, i64 capacity) {
    if (capacity == 0) return;
    const i64 along_cols = tiling.swapped ? problem_.m : problem_.n;
    const i64 col_cluster = tiling.swapped ? tiling.cluster_m : tiling.cluster_n;
    const i64 step = operands_.nonlinearity == Nonlinearity::swiglu && !tiling.swapped ? 16 : 8;
    const auto patches_at = [&](i64 cols) {
      return row_patches * ceil_div(ceil_div(along_cols, cols), col_cluster);
    };
    const auto narrowest = [&](i64 tiles) { return round_up(ceil_div(along_cols, tiles), step); };

    std::vector<i64> widths;
    const i64 fewest_waves = ceil_div(patches_at(most_cols), capacity);
    for (i64 waves = fewest_waves; waves < fewest_waves + 3; ++waves) {
      const i64 tiles = waves * capacity / row_patches * col_cluster;
      if (tiles > 0) widths.push_back(narrowest(tiles));
      if (tiles > 0 && waves == fewest_waves) widths.push_back(round_up<i64>(narrowest(tiles), 32));
    }
    for (const i64 round : {64, 128, 192, 256}) widths.push_back(std::min(round, narrowest(1)));
    std::ranges::sort(widths);
    widths.erase(std::unique(widths.begin(), widths.end()), widths.end());

    for (const i64 cols : widths) {
      if (cols > most_cols || ceil_div(along_cols, cols) < col_cluster) continue;
      if (tiling.cluster_k > 1 && tiling.rows < kMmaRows && cols > 128) continue;  // mostly sends unused rows
      // Small tiles over many waves only move more bytes than large ones.
      const i64 patches = patches_at(cols);
      const i64 most_waves = tiling.cluster_k > 1 ? 2 : 4 * fewest_waves;
      if (patches > most_waves * capacity || (patches > 4 * capacity && tiling.rows * cols < 64 * 128))
        continue;
      tiling.cols = static_cast<int>(cols);
      add_schedules(tiling, patches, capacity);
    }
  }

  void add_schedules(Tiling tiling, i64 patches, i64 capacity) {
    const int area = tiling.rows * tiling.cols;
    const bool one_round = patches <= capacity || tiling.cluster_k > 1;
    if (tiling.pingpong && one_round) return;
    tiling.store = tiling.pingpong || one_round ? Store::staged : Store::overlapped;
    tiling.staging = one_round ? 0 : 2;
    const bool staged = area >= 64 * 32 && add_rings(tiling, patches <= 2 * capacity);
    if (!staged || area <= 64 * 64) {
      Tiling direct = tiling;
      direct.store = Store::direct;
      direct.staging = 0;
      add_rings(direct, patches <= 2 * capacity);
    }

    const i64 waves = ceil_div(patches, capacity);
    const bool leaves_sms_idle = patches < waves * capacity * 7 / 8;
    if (tiling.pingpong || tiling.cluster_k > 1 || !leaves_sms_idle || tiling.rows % 64 != 0) return;
    if (tiling.cluster_m * tiling.cluster_n > 2 || (tiling.cols % 64 != 0 && tiling.cols > 64)) return;
    tiling.stream_k = true;
    tiling.store = staged ? Store::staged : Store::direct;
    tiling.staging = staged ? 2 : 0;
    if (add(with_deepest_ring(tiling, operands_, task_.device.smem_bytes)) && capacity >= 2 * patches) {
      GemmConfig split = found_.back();
      split.split_k = static_cast<int>(capacity / patches);
      if (fits(split, task_)) found_.push_back(split);
    }
  }

  // A ring in half an SM lets the next kernel's blocks move in while this one's are still running.
  bool add_rings(const Tiling& tiling, bool brief) {
    const bool added = add(with_deepest_ring(tiling, operands_, task_.device.smem_bytes));
    if (!brief) return added;
    const Tiling half = with_deepest_ring(tiling, operands_, kHalfSmBytes);
    const bool shares = half.stages >= 3 && geometry_of({half, operands_}).blocks_per_sm == 2;
    if (shares && !(added && found_.back().tiling == half)) add(half);
    return added;
  }

  bool add(const Tiling& tiling) {
    const GemmConfig config = usual_config(tiling, task_);
    if (!fits(config, task_)) return false;
    found_.push_back(config);
    return true;
  }

  const Task& task_;
  const GemmProblem& problem_;
  Operands operands_;
  i64 sms_;
  std::vector<GemmConfig> found_;
};

}  // namespace

Tiling with_deepest_ring(Tiling tiling, const Operands& operands, int smem_bytes) {
  const auto stages_for = [&](const Tiling& tried) {
    const Geometry geometry = geometry_of({tried, operands});
    const bool direct = tried.store == Store::direct;
    const int staging = direct ? 0 : tried.consumers * tried.staging * kChunkBytes;
    const int inboxes = geometry.inbox_in_ring ? 0 : tried.consumers * geometry.inbox_bytes;
    const int padding = std::max(0, kMmaRows - tried.rows) * kSlabRowBytes;
    return (smem_bytes - staging - inboxes - padding - 8 * tried.consumers) / (geometry.stage_bytes + 16);
  };
  // Each step costs a round of barriers, so thin tiles take deeper steps while enough stages remain.
  tiling.depth = 64;
  while (tiling.depth < 256 && stages_for(tiling) >= 10) tiling.depth *= 2;
  tiling.stages = std::clamp(stages_for(tiling), 2, kMaxStages);
  if (tiling.staging == 2 && tiling.stages < 5) {  // a stage is then worth more than a second buffer
    Tiling single = tiling;
    single.staging = 1;
    single.stages = stages_for(single);
    if (single.stages > tiling.stages) return single;
  }
  return tiling;
}

GemmConfig usual_config(const Tiling& tiling, const Task& task) {
  GemmConfig config{
      .tiling = tiling, .waves = takes_one_tile(tiling) ? 0 : 1, .prefetch_kib = kUsualPrefetchKib};
  const Geometry geometry = geometry_of({tiling, operands_of(task.problem)});
  const Grid grid = grid_of(config, geometry, task.problem, task.usable_sms() / geometry.cluster);
  if (geometry.blocks_per_sm == 2 && grid.patches > grid.workers && !tiling.stream_k &&
      task.options.sm_limit == 0) {
    config.waves = 2;
  }
  // A band 2048 rows high makes a wave of the largest tiles about square.
  config.group_m = std::max(1, 2048 / (geometry.tile_m * tiling.cluster_m));
  config.evict_b = grid.patches_m == 1 && task.problem.b.batch != 0;
  return config;
}

std::vector<GemmConfig> launch_variants(const GemmConfig& config, const Task& task) {
  const Geometry geometry = geometry_of({config.tiling, operands_of(task.problem)});
  const Grid grid = grid_of(config, geometry, task.problem, task.usable_sms() / geometry.cluster);
  std::vector<GemmConfig> variants;
  const auto vary = [&](auto member, auto value) {
    GemmConfig variant = config;
    variant.*member = value;
    if (variant != config && fits(variant, task)) variants.push_back(variant);
  };
  if (grid.patches > grid.workers) {
    if (config.group_m < grid.patches_m) vary(&GemmConfig::group_m, config.group_m * 2);
    if (grid.patches_m > 1)
      vary(&GemmConfig::group_m, static_cast<int>(std::min<i64>(config.group_m, grid.patches_m) / 2));
  }
  if (grid.patches <= 4 * grid.workers) {
    for (const int prefetch_kib : {0, kUsualPrefetchKib / 2, kUsualPrefetchKib * 2}) {
      vary(&GemmConfig::prefetch_kib, prefetch_kib);
    }
    vary(&GemmConfig::early_release, !config.early_release);
  }
  vary(&GemmConfig::evict_b, !config.evict_b);
  return variants;
}

std::vector<GemmConfig> candidates(const Task& task) {
  if (why_not_native(task)) return {};
  return Generator(task).run();
}

}  // namespace warpwright::gemm
