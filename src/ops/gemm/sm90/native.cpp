#include "ops/gemm/sm90/native.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <limits>
#include <random>
#include <stdexcept>

#include "gpu/kernel.hpp"
#include "gpu/tensor_map.hpp"
#include "kernels/gemm/params.hpp"
#include "kernels/ptx/policy.hpp"
#include "ops/gemm/problem.hpp"
#include "ops/gemm/sm90/fit.hpp"
#include "ops/gemm/sm90/grid.hpp"
#include "ops/gemm/sm90/placement.hpp"
#include "ops/gemm/vendor/scale_copies.hpp"
#include "ops/rms_norm.hpp"

namespace warpwright::gemm {
namespace {

// Odd, so never 0, and from a random start, so that no leftover in a workspace resembles one.
u64 new_ticket() {
  static std::atomic<u64> next = [] {
    std::random_device random;
    return u64{random()} << 32 | random() | 1;
  }();
  return next += 0x9E3779B97F4A7C16;
}

// The boxes of one operand. One that no tile needs is left out.
struct Boxes {
  std::optional<gpu::TensorMapSpec> whole, edge;

  void encode(BoxMaps& maps, const void* base) const {
    for (auto [spec, map] : {std::pair(whole, &maps.whole), std::pair(edge, &maps.edge)}) {
      if (!spec) continue;
      spec->base = base;
      *map = gpu::encode_tensor_map(*spec);
    }
  }
};

gpu::TensorMapSpec map_over(const Storage& stored, int box_columns, int box_rows, int element_bytes = 2) {
  return {.element_bytes = element_bytes,
          .sizes = {stored.columns, stored.rows, stored.batch_stride == 0 ? 1 : stored.batch},
          .stride_bytes = {stored.row_stride * element_bytes, stored.batch_stride * element_bytes},
          .box = {box_columns, box_rows, 1}};
}

class NativeRunner final : public Runner {
 public:
  NativeRunner(const GemmConfig& config, const Task& task)
      : config_(config),
        problem_(task.problem),
        spec_{config.tiling, operands_of(task.problem)},
        geometry_(geometry_of(spec_)),
        kernel_(task.device, kernel_source(spec_)),
        shape_{.threads = geometry_.threads,
               .smem_bytes = geometry_.smem_bytes,
               .cluster = geometry_.cluster,
               // Blocks that start early would wait on the very SMs that a limit is meant to leave free.
               .dependent = task.usable_sms() == task.device.sm_count} {
    // Consumers would wait for ever for registers that the block was never given.
    if (kernel_.registers() < geometry_.entry_registers) {
      throw std::runtime_error(fmt::format("{} was compiled with {} registers instead of {}", describe(),
                                           kernel_.registers(), geometry_.entry_registers));
    }
    const int capacity = std::min(kernel_.resident_clusters(shape_), task.usable_sms() / geometry_.cluster);
    if (capacity == 0) {
      throw std::runtime_error(fmt::format("{} cannot hold a cluster of {}", task.device.name, describe()));
    }
    const Grid grid = grid_of(config, geometry_, problem_, capacity);
    shape_.blocks[0] = static_cast<unsigned>(grid.workers * geometry_.cluster);
    if (const auto placement = placement_of(config, geometry_, grid, task)) {
      params_.placed = true;
      std::ranges::copy(placement->worker_of, params_.worker_of);
      shape_.starts_chain = placement->waits;
    }
    flag_bytes_ = flag_bytes(config, geometry_, grid);
    sum_bytes_ = workspace_bytes_ = gemm::workspace_bytes(config, geometry_, grid);
    if (const std::size_t bytes = worthwhile_a_copy_bytes(problem_);
        bytes > 0 && sum_bytes_ + bytes <= task.options.workspace_limit) {
      copier_.emplace(task);
      workspace_bytes_ += bytes;
    }
    describe_loads();
    describe_stores();
    params_.schedule = schedule_of(config, grid);
    params_.m = static_cast<int>(problem_.m);
    params_.k = static_cast<int>(problem_.k);
    params_.rows.row_stride = storage_a(problem_).row_stride;
    params_.b_policy = config.evict_b ? ptx::kEvictFirst : ptx::kEvictNormal;
    params_.constant_b = problem_.constant_b;
    params_.k_blocks = static_cast<int>(scale_blocks(problem_.k, spec_.operands.b.scale.depth));
    params_.first_up_row = part_count(problem_) == 1 ? static_cast<int>(problem_.n / 2) : 0;
    params_.b_scale_shift = std::countr_zero<unsigned>(std::max(1, b_format(problem_).scale.rows));
    params_.experts = static_cast<int>(expert_count(problem_));
    params_.group_m = Divisor(config.group_m);
    params_.patches_n = Divisor(static_cast<int>(grid.patches_n));
    params_.idle_step_clocks = keeps_pace(problem_) ? geometry_.step_clocks : 0;
    params_.wave = alternating_wave(config, geometry_, problem_, capacity);
    if (const auto runs = first_runs(config, geometry_, problem_, grid)) {
      params_.first_runs = *runs;
    } else {
      const i64 loaders = std::min<i64>(shape_.blocks[0], task.usable_sms()) / config.tiling.cluster_m;
      params_.prefetch_steps =
          static_cast<int>(ceil_div<i64>(i64{config.prefetch_kib} * 1024, loaders * geometry_.b_bytes));
    }
  }

  [[nodiscard]] std::size_t workspace_bytes() const override { return workspace_bytes_; }
  [[nodiscard]] std::string describe() const override { return gemm::describe(config_); }

  void launch(const GemmArguments& arguments, void* workspace, Stream stream) const override {
    GemmParams params = params_;
    if (!problem_.norm) a_.encode(params.a, arguments.a);
    auto b = arguments.b;
    params.first_runs.b = static_cast<const u8*>(b[0]);
    if (geometry_.gated && part_count(problem_) == 1) {
      b[1] = static_cast<const std::byte*>(b[0]) + b_row_offset(problem_, problem_.n / 2);
    }
    for (int part = 0; part < kMaxParts; ++part) b_.at(part).encode(params.b[part], b.at(part));
    d_.encode(params.d, arguments.d);
    params.out.data = arguments.d;
    params.addend.data = problem_.addend && arguments.beta != 0 ? const_cast<void*>(arguments.c) : nullptr;
    params.bias = problem_.bias ? arguments.bias : nullptr;
    params.alpha = arguments.alpha;
    params.beta = params.addend.data != nullptr ? arguments.beta : 0;
    Scales a_scales = arguments.a_scales;
    if (copier_)
      a_scales = copier_->along_m(a_scales, static_cast<std::byte*>(workspace) + sum_bytes_, stream);
    params.a_scales = scale_grid(a_scales, a_format(problem_));
    for (int part = 0; part < kMaxParts && has_b_scales(problem_); ++part) {
      const bool is_own = part > 0 && part_count(problem_) > 1;
      params.b_scales[part] =
          scale_grid(is_own ? arguments.part_scales.at(part - 1) : arguments.b_scales, b_format(problem_));
    }
    params.ends = arguments.ends;
    params.rows.data = const_cast<void*>(arguments.a);
    params.norm = weights_of(arguments.norm);
    params.normed = arguments.normed;
    if (sum_bytes_ > 0) {
      params.flags = static_cast<u64*>(workspace);
      params.partials = static_cast<std::byte*>(workspace) + flag_bytes_;
      params.ticket = new_ticket();
    }
    kernel_.launch(shape_, params, stream);
  }

 private:
  [[nodiscard]] Boxes input_boxes(OperandFormat format, const Storage& stored, bool major_mn, int extent,
                                  i64 edge_rows) const {
    if (problem_.grouped_k) {                                  // see Producer::sources
      const auto pitch = round_up<i64>(stored.row_stride, 8);  // a single row may have any
      const Storage from_each_row{stored.rows, stored.columns, stored.rows + 1, pitch, pitch};
      return {map_over(from_each_row, kSlab, spec_.tiling.tile_k)};
    }
    if (major_mn) return {map_over(stored, kSlab, spec_.tiling.tile_k)};
    const auto of_rows = [&](i64 rows) {
      return map_over(stored, slab_depth(format), static_cast<int>(rows), bits(format.element) / 8);
    };
    Boxes boxes;
    if (stored.rows >= extent) boxes.whole = of_rows(extent);
    if (edge_rows > 0) boxes.edge = of_rows(edge_rows);
    return boxes;
  }

  // For B, or a part or half of it, of so many rows in each matrix.
  [[nodiscard]] Boxes packed_boxes(i64 rows) const {
    constexpr int kWordBytes = 8;  // a box is 256 elements wide at most
    const PackedLayout layout{spec_.operands.b};
    const int words = layout.chunk_bytes() / kWordBytes;
    const i64 strips =
        (storage_b(problem_).batch - 1) * params_.b_batch_step + ceil_div<i64>(rows, kStripRows);
    return {gpu::TensorMapSpec{
        .element_bytes = kWordBytes,
        .sizes = {words, ceil_div<i64>(problem_.k, layout.chunk_depth()), strips},
        .stride_bytes = {layout.chunk_bytes(), layout.strip_bytes(problem_.k)},
        .box = {words, spec_.tiling.tile_k / layout.chunk_depth(), geometry_.out_n / kStripRows},
        .swizzle_bytes = 0}};
  }

  void describe_loads() {
    const Storage a = storage_a(problem_);
    const int tile_m = geometry_.tile_m;
    a_ = input_boxes(spec_.operands.a, a, spec_.operands.a_major_m, tile_m,
                     problem_.experts > 0 ? ragged_box_rows(tile_m) : a.rows % tile_m);
    params_.a_batch_step = a.batch_stride != 0 ? 1 : 0;

    Storage b = storage_b(problem_);
    params_.b_batch_step = b.batch_stride != 0 ? 1 : 0;
    const bool packed = spec_.operands.b.packed();
    if (packed) params_.b_batch_step = static_cast<int>(ceil_div<i64>(problem_.n, kStripRows));
    const int count = geometry_.gated ? 2 : part_count(problem_);
    for (int part = 0; part < count; ++part) {
      if (count > 1) b.rows = geometry_.gated ? problem_.n / 2 : part_width(problem_, part);
      b_.at(part) = packed ? packed_boxes(b.rows)
                           : input_boxes(spec_.operands.b, b, spec_.operands.b_major_n, geometry_.out_n,
                                         b.rows % geometry_.out_n);
    }
  }

  void describe_stores() {
    const Storage d = storage_d(problem_);
    const Storage c = storage_c(problem_);
    params_.out = {nullptr, d.row_stride, d.batch_stride};
    params_.addend = {nullptr, c.row_stride, c.batch_stride};

    i64 tiles = 0;
    const auto runs = column_runs(problem_);
    for (int part = 0; part < kMaxParts; ++part) {
      params_.part_first_tile[part] =
          runs.at(part) > 0 ? static_cast<int>(tiles) : std::numeric_limits<int>::max();
      params_.part_first_column[part + 1] = params_.part_first_column[part] + static_cast<int>(runs.at(part));
      tiles += ceil_div<i64>(runs.at(part), geometry_.out_n);
    }

    if (spec_.tiling.store == StoreMode::direct) return;
    if (geometry_.out_groups >= 8) d_.whole = map_over(d, kSlab, kMmaRows);
    if (const int edge = geometry_.out_groups % 8 * 8; edge > 0) {
      d_.edge = spec_.tiling.swapped ? map_over(d, kSlab, edge) : map_over(d, edge, kMmaRows);
      if (!spec_.tiling.swapped) d_.edge->swizzle_bytes = 0;
    }
  }

  GemmParams params_{};  // all that does not depend on the arguments
  GemmConfig config_;
  GemmProblem problem_;
  KernelSpec spec_;
  Geometry geometry_;
  gpu::Kernel kernel_;
  gpu::LaunchShape shape_;
  std::size_t flag_bytes_ = 0;
  std::size_t sum_bytes_ = 0;  // the flags and partial sums; a copy of A's scales may follow them
  std::size_t workspace_bytes_ = 0;
  std::optional<ScaleCopier> copier_;
  Boxes a_, d_;
  std::array<Boxes, kMaxParts> b_;
};

}  // namespace

std::unique_ptr<Runner> make_native(const GemmConfig& config, const Task& task) {
  if (const auto why = why_unfit(config, task)) {
    throw std::invalid_argument(
        fmt::format("{} cannot run {}: {}", describe(config), describe(task.problem), *why));
  }
  return std::make_unique<NativeRunner>(config, task);
}

}  // namespace warpwright::gemm
