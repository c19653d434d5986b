#include "ops/gemm/sm90/candidates.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <tuple>

#include "ops/gemm/cost_model/hopper.hpp"
#include "ops/gemm/problem.hpp"
#include "ops/gemm/sm90/fit.hpp"
#include "ops/gemm/sm90/grid.hpp"

namespace warpwright::gemm {
namespace {

// About what HBM delivers between one kernel's last load and the next one's first.
constexpr int kUsualPrefetchKib = 4096;

// A config is left out if the cost model puts it this far behind the best.
constexpr double kSlack = 1.15;
constexpr double kSlackUs = 1;
constexpr int kWidestTrimmed = 160;   // of an expert's pingpong tiles: wider ones fall far behind the model
constexpr double kBriefBytes = 64e6;  // a product so small that the gap between launches counts

// How consumers hold a tile's rows, and the columns that suit them and that their registers allow.
struct ConsumerLayout {
  int rows, consumers;
  bool pingpong;
  int least_cols, most_cols;
  int consumers_k = 1;
};

constexpr std::array<ConsumerLayout, 7> kConsumerLayouts{{{64, 1, false, 8, 256},
                                                          {128, 1, false, 8, 32},
                                                          {128, 2, false, 40, 256},
                                                          {192, 3, false, 40, 192},
                                                          {256, 2, false, 8, 200},
                                                          {64, 2, true, 64, 256},
                                                          {128, 2, true, 64, 192}}};

// Widening is the consumers' work, so even a few tokens want several on an SM.
constexpr std::array<ConsumerLayout, 11> kWideningLayouts{{{64, 1, false, 8, 64},
                                                           {64, 2, false, 8, 64, 2},
                                                           {64, 4, false, 8, 32, 4},
                                                           {128, 1, false, 8, 64},
                                                           {128, 2, false, 8, 256},
                                                           {128, 2, false, 8, 64, 2},
                                                           {128, 4, false, 8, 48, 2},
                                                           {128, 4, false, 8, 16, 4},
                                                           {192, 3, false, 8, 128},
                                                           {256, 2, false, 32, 144},
                                                           {256, 4, false, 8, 16, 2}}};

constexpr std::array<std::pair<int, int>, 6> kMulticasts{{{1, 1}, {2, 1}, {1, 2}, {2, 2}, {4, 1}, {1, 4}}};

// A tile, its cluster, and how they cover the problem.
struct TileCover {
  Tiling tiling;
  i64 patches, capacity;
  double least_us;
};

class Generator {
 public:
  explicit Generator(const Task& task)
      : task_(task), problem_(task.problem), operands_(operands_of(problem_)), sms_(task.usable_sms()) {}

  std::vector<GemmConfig> run(Kept kept) {
    operands_.widened() ? add_widening_layouts() : add_layouts();
    std::ranges::stable_sort(covers_, {}, &TileCover::least_us);
    std::vector<double> times_us;
    double limit_us = std::numeric_limits<double>::infinity();
    for (const TileCover& cover : covers_) {
      if (cover.least_us <= limit_us) add_schedules(cover);
      operands_.widened() ? add_widening_stream_k(cover) : add_stream_k(cover);
      while (times_us.size() < found_.size()) {
        times_us.push_back(model_.predict(found_[times_us.size()]).time_us);
        limit_us = std::min(limit_us, kSlack * times_us.back() + kSlackUs);
      }
    }
    std::vector<GemmConfig> configs;
    for (std::size_t i = 0; i < found_.size(); ++i) {
      if (kept == Kept::of_every_schedule || times_us[i] <= limit_us) configs.push_back(found_[i]);
    }
    return configs;
  }

 private:
  void add_widening_layouts() {
    for (const ConsumerLayout& layout : kWideningLayouts) {
      if (layout.rows < std::max<i64>(problem_.n, 2 * kMmaRows) + kMmaRows)
        add_clusters(within_registers(layout, true), true);
    }
  }

  void add_layouts() {
    for (const ConsumerLayout& layout : kConsumerLayouts) {
      // Promoted accumulators leave one consumer too small a tile for anything but streaming.
      if (layout.pingpong && operands_.promoted && problem_.experts == 0 && problem_.m > kMmaRows) continue;
      for (const bool swapped : {false, true}) {
        const i64 along_rows = swapped ? problem_.n : most_rows_;
        ConsumerLayout fitted = within_registers(layout, swapped);
        if (along_rows < kMmaRows && layout.rows == kMmaRows && !layout.pingpong) {
          fitted.rows = static_cast<int>(round_up<i64>(along_rows, 8));
        }
        if (fitted.rows < along_rows + kMmaRows && fitted.rows < 2 * along_rows + 8)
          add_clusters(fitted, swapped);
      }
    }
    // A few tokens against short tiles of weights: these spread over all SMs without dividing K.
    for (int rows = 16; rows < kMmaRows && rows < problem_.n && most_rows_ <= kMmaRows; rows += 8) {
      if (problem_.batch * tiles_along_m(problem_, kMmaRows) * ceil_div<i64>(problem_.n, rows) <= sms_)
        add_clusters({rows, 1, false, 8, kMmaRows}, true);
    }
  }

  // Promoted accumulators need a second set of registers.
  [[nodiscard]] ConsumerLayout within_registers(ConsumerLayout layout, bool swapped) const {
    const auto needed = [&] {
      const Tiling tiling{.rows = layout.rows,
                          .cols = layout.most_cols,
                          .tile_k = kScaleBlock,
                          .consumers = layout.consumers,
                          .pingpong = layout.pingpong,
                          .swapped = swapped,
                          .consumers_k = layout.consumers_k};
      return loop_registers({tiling, operands_}, geometry_of({tiling, operands_}));
    };
    while (layout.most_cols % column_step(operands_, layout.most_cols) != 0 ||
           needed() > most_loop_registers({.consumers = layout.consumers}, operands_)) {
      layout.most_cols -= 8;
    }
    return layout;
  }

  [[nodiscard]] i64 tiles_along(bool m, i64 extent) const {
    return m ? tiles_along_m(problem_, extent) : ceil_div(problem_.n, extent);
  }

  void add_clusters(const ConsumerLayout& layout, bool swapped) {
    Tiling tiling{.rows = layout.rows,
                  .consumers = layout.consumers,
                  .pingpong = layout.pingpong,
                  .swapped = swapped,
                  .consumers_k = layout.consumers_k};
    const i64 row_tiles = ceil_div<i64>(swapped ? problem_.n : most_rows_, tiling.rows);
    for (const auto& [cluster_m, cluster_n] : kMulticasts) {
      tiling.cluster_m = cluster_m;
      tiling.cluster_n = cluster_n;
      const int row_cluster = swapped ? cluster_n : cluster_m;
      if (row_cluster > row_tiles || (cluster_n > 1 && most_rows_ <= 16)) continue;
      const i64 row_patches = problem_.batch * tiles_along(!swapped, i64{tiling.rows} * row_cluster);
      for (const int cluster_k : {1, 2, 3, 4, 6, 8}) {
        const int cluster = cluster_m * cluster_n * cluster_k;
        const bool may_split = expert_count(problem_) == 0 && !layout.pingpong &&
                               (swapped || layout.rows >= kMmaRows) && row_patches * cluster <= sms_;
        if (cluster > 8 || (cluster_k > 1 && !may_split)) continue;
        tiling.cluster_k = cluster_k;
        const int capacity = usual_cluster_capacity(static_cast<int>(sms_), cluster);
        if (capacity > 0) add_widths(tiling, layout, row_patches, capacity);
      }
    }
  }

  void add_widths(Tiling tiling, const ConsumerLayout& layout, i64 row_patches, i64 capacity) {
    const i64 along_cols = tiling.swapped ? most_rows_ : problem_.n;
    const i64 col_cluster = tiling.swapped ? tiling.cluster_m : tiling.cluster_n;
    const i64 step = tiling.swapped ? 8 : 8 * operands_.epilogue.columns_in();
    const auto patches_at = [&](i64 cols) {
      return row_patches * tiles_along(tiling.swapped, cols * col_cluster);
    };
    const auto narrowest = [&](i64 tiles) {
      const i64 cols = round_up(ceil_div(along_cols, tiles), step);
      return round_up<i64>(cols, column_step(operands_, cols));
    };

    std::vector<i64> widths;
    const i64 fewest_waves = ceil_div(patches_at(layout.most_cols), capacity);
    // With few tokens the tile takes them all, or the weights would be read twice.
    if (tiling.swapped && along_cols <= kMmaRows) {
      widths.push_back(narrowest(1));
      if (problem_.experts > 0) widths.push_back(round_up<i64>(along_cols, 16));
    } else {
      for (const i64 waves :
           {fewest_waves, fewest_waves + 1, most_rows_ <= 32 ? 4 * fewest_waves : fewest_waves + 2}) {
        const i64 tiles = waves * capacity / row_patches * col_cluster;
        if (tiles > 0) widths.push_back(narrowest(tiles));
      }
      for (const i64 round : {64, 128, 192, 256}) widths.push_back(std::min(round, narrowest(1)));
      if (operands_.promoted || operands_.widened())
        widths.push_back(std::min<i64>(layout.most_cols, narrowest(1)));
    }
    // Gates and up weights of any number can take block scales in tiles of 24 each.
    if (step == 16 && operands_.b.block_scaled() && problem_.n % (i64{2} * operands_.b.scale.rows) != 0)
      widths.push_back(48);
    std::ranges::sort(widths);
    widths.erase(std::unique(widths.begin(), widths.end()), widths.end());

    for (const i64 cols : widths) {
      tiling.cols = static_cast<int>(cols);
      const i64 patches = patches_at(cols);
      const bool one_round = is_one_round(patches, capacity);
      if (cols < layout.least_cols || cols > layout.most_cols || ceil_div(along_cols, cols) < col_cluster)
        continue;
      if ((tiling.cluster_k > 1 && !one_round) || (tiling.pingpong && one_round) || mirrors_another(tiling))
        continue;
      if (problem_.experts > 0 && tiling.swapped && tiling.pingpong && cols > kWidestTrimmed) continue;
      // A swapped tile loads its bias and addend one value at a time, and a large one then spills registers.
      const int accumulators =
          tiling.rows * tiling.cols / (tiling.pingpong ? 1 : tiling.consumers) / kWarpgroup;
      if (operands_.epilogue.registers() > 0 && tiling.swapped && !operands_.widened() &&
          accumulators > (operands_.b.scaled() && !operands_.promoted ? 64 : 80))
        continue;
      covers_.push_back({tiling, patches, capacity, model_.least_us(tiling, patches, capacity)});
    }
  }

  [[nodiscard]] bool is_one_round(i64 patches, i64 capacity) const {
    return patches <= capacity && problem_.experts == 0;
  }

  // Swapping gains nothing where the same tile exists unswapped.
  [[nodiscard]] bool mirrors_another(const Tiling& tiling) const {
    return tiling.swapped && !operands_.widened() &&
           std::ranges::any_of(kConsumerLayouts, [&](const ConsumerLayout& layout) {
             return layout.rows == tiling.cols && layout.pingpong == tiling.pingpong &&
                    tiling.rows >= layout.least_cols &&
                    tiling.rows <= within_registers(layout, false).most_cols;
           });
  }

  void add_schedules(const TileCover& cover) {
    Tiling tiling = cover.tiling;
    const bool one_round = is_one_round(cover.patches, cover.capacity);
    // Promotion leaves a consumer no time to send held chunks.
    tiling.store =
        tiling.pingpong || one_round || operands_.promoted ? StoreMode::staged : StoreMode::overlapped;
    if (operands_.widened() && tiling.rows > 128) tiling.store = StoreMode::staged;
    tiling.staging = one_round ? 0 : 2;
    if (most_rows_ <= 32 || tiling.consumers_k > 1 || !add_pipelines(tiling))
      add_pipelines(stored_directly(tiling));
  }

  // Only where whole tiles leave many SMs idle, and with the plainest tiles.
  void add_stream_k(const TileCover& cover) {
    Tiling tiling = cover.tiling;
    const auto& [patches, capacity] = std::tie(cover.patches, cover.capacity);
    const bool few_tokens = tiling.swapped && tiling.rows == kMmaRows && problem_.m <= kMmaRows;
    const bool square = !tiling.swapped && tiling.rows == 128 && tiling.cols % 128 == 0;
    if (patches >= round_up(patches, capacity) * 7 / 8 || !(few_tokens || square) || tiling.pingpong ||
        tiling.cluster_k * tiling.cluster_n > 1 || tiling.cluster_m != (problem_.m > 128 ? 2 : 1)) {
      return;
    }
    tiling.stream_k = true;
    tiling.store = StoreMode::staged;
    const int smem_bytes = task_.device.smem_bytes;
    const bool added = (square && add(with_most_stages(tiling, operands_, smem_bytes))) ||
                       add(with_most_stages(stored_directly(tiling), operands_, smem_bytes));
    if (!added || capacity < 2 * patches) return;
    GemmConfig split = found_.back();
    split.split_k = static_cast<int>(capacity / patches);
    if (fits(split, task_)) found_.push_back(split);
  }

  // Widening takes every SM's time, so an idle one is missed even where the weights' bytes are the bound.
  void add_widening_stream_k(const TileCover& cover) {
    Tiling tiling = stored_directly(cover.tiling);
    const bool is_uneven = cover.patches < round_up(cover.patches, cover.capacity) * 15 / 16;
    if (!is_uneven || tiling.cols > kMmaRows || tiling.cluster_m * tiling.cluster_n * tiling.cluster_k > 1)
      return;
    tiling.stream_k = true;
    add(with_most_stages(tiling, operands_, task_.device.smem_bytes));
  }

  static Tiling stored_directly(Tiling tiling) {
    tiling.store = StoreMode::direct;
    tiling.staging = 0;
    return tiling;
  }

  // A pipeline in half an SM lets the next kernel's blocks move in while this one's are still running.
  bool add_pipelines(const Tiling& tiling) {
    const bool added = add(with_most_stages(tiling, operands_, task_.device.smem_bytes));
    if (!added || bytes_ > kBriefBytes) return added;
    const Tiling half = with_most_stages(tiling, operands_, kHalfSmBytes);
    if (half.stages >= 5 && geometry_of({half, operands_}).blocks_per_sm == 2 && half != found_.back().tiling)
      add(half);
    return true;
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
  double bytes_ = least_bytes(problem_);
  i64 most_rows_ = most_rows_of_a_matrix(problem_);
  Peaks peaks_ = usual_peaks(task_.device);
  cost_model::Model model_{task_, peaks_};
  std::vector<TileCover> covers_;
  std::vector<GemmConfig> found_;
};

}  // namespace

Tiling with_most_stages(Tiling tiling, const Operands& operands, int smem_bytes) {
  const auto stages_for = [&](const Tiling& tried) {
    const Geometry geometry = geometry_of({tried, operands});
    const bool direct = tried.store == StoreMode::direct;
    const int staging = direct ? 0 : tried.consumers * tried.staging * kChunkBytes;
    const int inboxes =
        geometry.inbox_in_stages ? 0 : tried.consumers / tried.consumers_k * geometry.inbox_bytes;
    const int padding = std::max(0, kMmaRows - tried.rows) * kSlabRowBytes;
    const int tables = tried.consumers * (8 + 4 * geometry.tile_scales) + 8 * operands.expert_slots +
                       (operands.norm ? kResidentBytes : 0) + geometry.scale_offset - geometry.sums_offset;
    return (smem_bytes - staging - inboxes - padding - tables) /
           (geometry.stage_bytes + 4 * geometry.stage_scales + 16 + (geometry.names_tiles ? kNameBytes : 0));
  };
  // Each step costs a round of barriers, so thin tiles take deeper steps while enough stages remain.
  const int slab = least_tile_k(operands);
  tiling.tile_k = slab * tiling.consumers_k;
  while (tiling.tile_k < 4 * slab && stages_for(tiling) >= 10) tiling.tile_k *= 2;
  tiling.stages = std::clamp(stages_for(tiling), 2, kMaxStages);
  // A stage is then worth more than a second buffer. Promotion holds each stage for longer.
  if (tiling.staging == 2 && tiling.stages < (operands.promoted ? 6 : 5)) {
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
  if (grid.patches_m > 1) config.prefetch_kib /= 2;
  config.evict_b = most_rows_of_a_matrix(task.problem) <= i64{geometry.tile_m} * tiling.cluster_m &&
                   task.problem.b.batch != 0;
  config.alternate_k = is_sustained(task.problem) && geometry.may_alternate && grid.patches > grid.workers &&
                       !task.options.batch_invariant;
  if (expert_count(task.problem) > 0)
    config.prefetch_kib = 0;  // which weights are wanted is not known in time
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
    if (grid.patches_m > 2 && grid.steps < 8) vary(&GemmConfig::group_m, 1);  // bound by stores: whole rows
    if (config.group_m < grid.patches_m) vary(&GemmConfig::group_m, config.group_m * 2);
    if (grid.patches_m > 1)
      vary(&GemmConfig::group_m, static_cast<int>(std::min<i64>(config.group_m, grid.patches_m) / 2));
  }
  if (grid.patches <= 4 * grid.workers) {
    vary(&GemmConfig::prefetch_kib, config.prefetch_kib / 2);
    vary(&GemmConfig::prefetch_kib, config.prefetch_kib * 3 / 2);
    vary(&GemmConfig::prefetch_kib, config.prefetch_kib * 2);
  }
  vary(&GemmConfig::evict_b, !config.evict_b);
  return variants;
}

std::vector<GemmConfig> candidates(const Task& task, Kept kept) {
  if (why_not_native(task)) return {};
  return Generator(task).run(kept);
}

}  // namespace warpwright::gemm
