#include "ops/gemm/sm90/fit.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>

#include "ops/gemm/problem.hpp"
#include "ops/gemm/sm90/grid.hpp"

namespace warpwright::gemm {
namespace {

constexpr std::int64_t kMaxCount = (std::int64_t{1} << 31) - 4096;  // leaves room for a patch past the edge
constexpr int kMaxCluster = 8;
constexpr int kMaxExperts = 4096;

bool tma_takes(const Storage& stored) {
  constexpr std::int64_t kMaxStride = std::int64_t{1} << 39;
  return (stored.rows == 1 || stored.row_stride % 8 == 0) &&
         (stored.batch == 1 || (stored.batch_stride % 8 == 0 && stored.batch_stride < kMaxStride));
}

bool within(int value, int least, int most) { return value >= least && value <= most; }

// Applies the rules in order. Each returns false at the first that is broken, having said why if asked.
class Rules {
 public:
  Rules(const GemmConfig& config, const Task& task, std::string* reason)
      : config_(config), t_(config.tiling), task_(task), problem_(task.problem), reason_(reason) {}

  [[nodiscard]] bool hold() const {
    if (!in_range()) return false;
    const KernelSpec spec{t_, operands_of(problem_)};
    const Geometry geometry = geometry_of(spec);
    return schedule_is_coherent() && tile_suits(spec.operands, geometry) && store_suits(geometry) &&
           block_fits(spec, geometry) && grid_fits(geometry);
  }

 private:
  template <class... Values>
  [[nodiscard]] bool refuse(fmt::format_string<Values...> text, Values&&... values) const {
    if (reason_ != nullptr) *reason_ = fmt::format(text, std::forward<Values>(values)...);
    return false;
  }

  [[nodiscard]] bool in_range() const {
    const bool widened = is_widened(problem_);
    const int most_consumers = widened ? 4 : 3;
    if (!within(t_.consumers, 1, most_consumers) || (t_.pingpong && t_.consumers != 2)) {
      return refuse("there can be 1 to {} consumer warpgroups, and 2 under pingpong, not {}", most_consumers,
                    t_.consumers);
    }
    if (t_.consumers_k < 1 || t_.consumers % t_.consumers_k != 0 ||
        (t_.consumers_k > 1 && (!widened || t_.store != StoreMode::direct))) {
      return refuse("{} of {} consumers cannot divide K: that needs narrow weights and the direct store",
                    t_.consumers_k, t_.consumers);
    }
    const int unit = kMmaRows * (t_.pingpong ? 1 : t_.consumers / t_.consumers_k);
    const bool short_tile = t_.consumers == 1 && t_.rows < kMmaRows && t_.rows % 8 == 0 && !widened;
    if (!within(t_.rows, 8, 256) || (t_.rows % unit != 0 && !short_tile)) {
      return refuse("with {} consumers a tile's rows must be a multiple of {} up to 256, not {}",
                    t_.consumers, unit, t_.rows);
    }
    if (!within(t_.cols, 8, 256) || t_.cols % 8 != 0) {
      return refuse("a tile's columns must be a multiple of 8 up to 256, not {}", t_.cols);
    }
    const int slab = least_tile_k(operands_of(problem_));
    if (t_.tile_k != slab && t_.tile_k != 2 * slab && t_.tile_k != 4 * slab) {
      return refuse("a tile's K must be {}, {} or {}, not {}", slab, 2 * slab, 4 * slab, t_.tile_k);
    }
    if (t_.tile_k % (slab * t_.consumers_k) != 0)
      return refuse("each consumer needs a multiple of {} of a tile's K, and {} share {}", slab,
                    t_.consumers_k, t_.tile_k);
    if (!within(t_.stages, 2, kMaxStages)) {
      return refuse("there can be 2 to {} stages, not {}", kMaxStages, t_.stages);
    }
    const auto [least, most] = std::minmax({t_.cluster_m, t_.cluster_n, t_.cluster_k});
    if (least < 1 || most > kMaxCluster || t_.cluster_m * t_.cluster_n * t_.cluster_k > kMaxCluster) {
      return refuse("a cluster holds 1 to {} blocks, not {}x{}x{}", kMaxCluster, t_.cluster_m, t_.cluster_n,
                    t_.cluster_k);
    }
    if (!within(t_.staging, 0, 8) || !within(config_.waves, 0, kMostWaves) || config_.group_m < 1 ||
        !within(config_.split_k, 1, 1024) || config_.prefetch_kib < 0) {
      return refuse(
          "staging {} (0 to 8), waves {} (0 to {}), group_m {} (from 1), split_k {} (1 to 1024) or "
          "prefetch_kib {} (from 0) is out of range",
          t_.staging, config_.waves, kMostWaves, config_.group_m, config_.split_k, config_.prefetch_kib);
    }
    return true;
  }

  [[nodiscard]] bool schedule_is_coherent() const {
    if (config_.split_k > 1 && !t_.stream_k) return refuse("split_k needs a kernel built for stream-K");
    if (takes_one_tile(t_) &&
        (config_.waves != 0 || t_.stream_k || t_.pingpong || t_.store == StoreMode::overlapped)) {
      return refuse("a cluster split or staging in the pipeline's stages needs the plain tiled schedule");
    }
    if (t_.pingpong && (t_.stream_k || t_.store == StoreMode::overlapped)) {
      return refuse("pingpong goes with neither stream-K nor the overlapped store");
    }
    if (problem_.experts > 0 && (config_.waves == 0 || t_.stream_k)) {
      return refuse(
          "only the GPU knows how many tiles experts have, so they need the plain persistent schedule");
    }
    if (problem_.grouped_k && (t_.stream_k || t_.cluster_k > 1))
      return refuse("only the GPU knows how long a grouped K is, so it cannot be divided");
    if (task_.options.batch_invariant && (t_.stream_k || t_.cluster_k > 1 || t_.consumers_k > 1)) {
      return refuse("dividing K would make a row's bits depend on its batch");
    }
    if (task_.options.batch_invariant && config_.alternate_k)
      return refuse("taking K backwards in some tiles would make a row's bits depend on its place");
    return true;
  }

  [[nodiscard]] bool tile_suits(const Operands& operands, const Geometry& geometry) const {
    if (const int step = column_step(operands, t_.cols); t_.cols % step != 0) {
      return refuse("in {}, a tile this wide needs a multiple of {} columns, not {}", name(problem_.dtype),
                    step, t_.cols);
    }
    if (operands.promoted && geometry.blocks == 3)
      return refuse("promoted accumulators need 1, 2 or 4 blocks of 64 rows for each consumer");
    if (operands.widened() && (!t_.swapped || t_.pingpong))
      return refuse("narrow weights need swapped operands, and no pingpong");
    if (operands.norm &&
        ((t_.consumers > 1 && !operands.widened()) || geometry.tile_m > 8 || geometry.multicast > 1))
      return refuse("a folded norm needs one consumer, a tile of 8 tokens and no multicast");
    if (operands.norm && operands.b.packed() && t_.store != StoreMode::direct)
      return refuse("a folded norm before packed weights needs the direct store");
    if (!geometry.gated) return true;
    if (operands.b_major_n) return refuse("swiglu needs B stored transposed");
    if (t_.swapped ? geometry.blocks % 2 != 0 : t_.cols % 16 != 0) {
      return refuse("swiglu cannot cut a tile {} wide into a gate and an up half", geometry.tile_n);
    }
    if (operands.promoted && operands.b.block_scaled() && part_count(problem_) == 1 &&
        output_columns(problem_) % geometry.scale_grain != 0) {
      return refuse("with this tile, block scales need the up weights to start on a multiple of {} rows",
                    geometry.scale_grain);
    }
    return true;
  }

  [[nodiscard]] bool store_suits(const Geometry& geometry) const {
    if (t_.store == StoreMode::direct) return true;
    const Storage d = storage_d(problem_);
    if (output_type(problem_) == DType::fp32 || !tma_takes(d) || d.columns % 8 != 0 || t_.rows < kMmaRows) {
      return refuse(
          "a staged store needs 16-bit output, rows of whole 16 bytes and a tile of 64 rows or more");
    }
    const auto runs = column_runs(problem_);
    if ((runs[1] > 0 && runs[0] % geometry.out_n != 0) || (runs[2] > 0 && runs[1] % geometry.out_n != 0)) {
      return refuse("a staged store needs B's parts to be multiples of the tile's width, {}", geometry.out_n);
    }
    return true;
  }

  [[nodiscard]] bool block_fits(const KernelSpec& spec, const Geometry& geometry) const {
    const int registers = loop_registers(spec, geometry);
    const int most = most_loop_registers(t_, spec.operands);
    if (registers > most) {
      return refuse(
          "tile {}x{} needs {} registers a thread for its accumulators; {} consumers leave room for {}",
          geometry.tile_m, geometry.tile_n, registers, t_.consumers, most);
    }
    const int excess = geometry.smem_bytes - task_.device.smem_bytes;
    if (excess <= 0) return true;
    const int stages = t_.stages - ceil_div(excess, geometry.stage_bytes);
    return refuse(
        "tile {}x{}x{} with {} stages needs {} KiB of shared memory; this GPU allows {} KiB. Try {}.",
        geometry.tile_m, geometry.tile_n, t_.tile_k, t_.stages, ceil_div(geometry.smem_bytes, 1024),
        task_.device.smem_bytes / 1024,
        stages >= 2 && reason_ != nullptr ? fmt::format("{} stages", stages) : "a smaller tile");
  }

  [[nodiscard]] bool grid_fits(const Geometry& geometry) const {
    const int sms = task_.usable_sms();
    if (geometry.cluster > sms)
      return refuse("a cluster of {} needs more than {} SMs", geometry.cluster, sms);
    const Grid grid = grid_of(config_, geometry, problem_, sms / geometry.cluster);
    const int shares = std::max(t_.cluster_k, config_.split_k);
    if (grid.steps < shares) return refuse("K has {} steps, too few to split {} ways", grid.steps, shares);
    const i64 blocks = grid.workers * geometry.cluster;
    const i64 most_patches = grid.patches + problem_.experts * grid.patches_n;
    if (std::max(most_patches, blocks) > kMaxCount / 2 || grid.shared_patches * grid.steps > kMaxCount) {
      return refuse("{} tiles of {} steps are too many to count", grid.patches, grid.steps);
    }
    if (sms < task_.device.sm_count && blocks > sms) {
      return refuse("{} blocks would spread over more than the {} SMs allowed", blocks, sms);
    }
    const std::size_t bytes = workspace_bytes(config_, geometry, grid);
    if (bytes > task_.options.workspace_limit) {
      return refuse("it needs {} bytes of workspace; the limit is {}", bytes, task_.options.workspace_limit);
    }
    return true;
  }

  const GemmConfig& config_;
  const Tiling& t_;
  const Task& task_;
  const GemmProblem& problem_;
  std::string* reason_;
};

}  // namespace

std::optional<std::string> why_not_native(const Task& task) {
  const GemmProblem& problem = task.problem;
  if (!task.device.is_hopper()) {
    return fmt::format("our kernels need compute capability 9.0, and {} has {}.{}", task.device.name,
                       task.device.architecture / 10, task.device.architecture % 10);
  }
  if (bits(a_format(problem).element) > 16) {
    return fmt::format("our kernels take bf16, fp16 and 8-bit types, not {}", name(problem.dtype));
  }
  if (auto why = why_no_tensor_core_takes(problem)) return why;
  if (const i64 experts = expert_count(problem); experts > kMaxExperts) {
    return fmt::format("our kernels take up to {} experts, not {}", kMaxExperts, experts);
  }
  const auto [least, most] = std::minmax({problem.m, problem.n, problem.k, problem.batch});
  if (least == 0 || most > kMaxCount || flops(problem) > 0x1p62) {
    return fmt::format("our kernels take sizes from 1 to {}, not {}", kMaxCount, describe(problem));
  }
  for (const auto& [operand, stored] :
       {std::pair('A', storage_a(problem)), std::pair('B', storage_b(problem))}) {
    if (!tma_takes(stored) && (operand == 'A' || !is_packed(problem.packing))) {
      return fmt::format(
          "our kernels need strides that are multiples of 8 elements, and {} has row stride {}{}", operand,
          stored.row_stride,
          stored.batch > 1 ? fmt::format(" and batch stride {}", stored.batch_stride) : "");
    }
  }
  if (is_widened(problem)) return std::nullopt;
  if (is_gated(problem.activation) &&
      (!b_transposed(problem.layout) || storage_b(problem).row_stride % 8 != 0)) {
    return "our kernels need swiglu's B stored transposed, in rows of whole 16 bytes";
  }
  if (is_gated(problem.activation) && b_format(problem).block_scaled() && problem.n % 16 != 0) {
    return fmt::format("our kernels need swiglu with block scales to have a multiple of 16 for n, not {}",
                       problem.n);
  }
  return std::nullopt;
}

std::optional<std::string> why_unfit(const GemmConfig& config, const Task& task) {
  if (auto why = why_not_native(task)) return why;
  std::string reason;
  if (Rules(config, task, &reason).hold()) return std::nullopt;
  return reason;
}

bool fits(const GemmConfig& config, const Task& task) { return Rules(config, task, nullptr).hold(); }

int most_loop_registers(const Tiling& tiling, const Operands& operands) {
  if (operands.widened()) return std::array{200, 200, 136, 64}.at(tiling.consumers - 1);
  if (!operands.promoted) return tiling.consumers == 3 ? 96 : 200;
  // Partial products are gone by the time that a bias or an addend is loaded.
  if (tiling.consumers == 3) return 134;
  if (tiling.cols <= kWidestPartial) return 204;
  return tiling.stream_k ? 168 : tiling.cluster_k > 1 ? 184 : 204;
}

int least_tile_k(const Operands& operands) {
  return operands.widened() ? kScaleBlock : slab_depth(operands.a);
}

int column_step(const Operands& operands, std::int64_t cols) {
  const int instruction = operands.a.element == Element::int8 && cols > 32 ? 16 : 8;
  return operands.promoted && cols > kWidestPartial ? 2 * instruction : instruction;
}

int pointer_alignment(const GemmArguments& arguments) {
  std::uintptr_t bits = kNativeAlignment;
  for (const void* pointer : {arguments.a, arguments.b[0], arguments.b[1], arguments.b[2], arguments.c,
                              arguments.bias, static_cast<const void*>(arguments.d)}) {
    bits |= std::bit_cast<std::uintptr_t>(pointer);
  }
  return 1 << std::countr_zero(bits);
}

}  // namespace warpwright::gemm
