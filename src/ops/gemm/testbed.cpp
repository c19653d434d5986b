#include "ops/gemm/testbed.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "gpu/driver.hpp"
#include "measure/data.hpp"
#include "ops/gemm/sample_data.hpp"
#include "ops/gemm/sm90/candidates.hpp"
#include "ops/gemm/sm90/fit.hpp"
#include "ops/gemm/sm90/grid.hpp"
#include "ops/gemm/sm90/native.hpp"
#include "ops/gemm/sm90/precompiled.hpp"
#include "ops/gemm/utility.hpp"
#include "ops/gemm/vendor/vendor.hpp"
#include "ops/rms_norm.hpp"

namespace warpwright::gemm {
namespace {

constexpr std::size_t kGuardBytes = 4096;  // poisoned too, after the output
constexpr int kL2Turnovers = 8;            // evict-first loads let some lines outlive a single one
constexpr int kMaxCopies = 256;
constexpr double kByteDeviation = 32;  // of 8-bit values: int8 is then rarely clipped

std::size_t bytes_of(const Storage& stored, DType dtype) { return stored.extent() * size_bytes(dtype); }

std::size_t b_pitch(const GemmProblem& problem) {
  const Storage b = storage_b(problem);
  const std::size_t bytes = is_packed(problem.packing) ? b.batch * std::llround(b_matrix_bytes(problem))
                                                       : bytes_of(b, b_type(problem));
  return round_up<std::size_t>(std::max<std::size_t>(bytes, 1), 512);
}

// How many copies of so many bytes it takes to keep each out of the L2.
int cold_copies(const Task& task, double bytes, int turnovers = kL2Turnovers) {
  return static_cast<int>(std::clamp<double>(
      std::ceil(turnovers * static_cast<double>(task.device.l2_bytes) / bytes), 1, kMaxCopies));
}

// Where B is read once, little displaces what was prefetched of it, and a longer prefetch would look quicker
// than it is. More copies prevent that, as far as memory is plentiful.
int colder_copies(const Task& task) {
  if (task.problem.m > 256 || task.problem.experts > 0) return 1;
  const std::size_t pitch = b_pitch(task.problem);
  return static_cast<int>(std::min<std::size_t>(
      cold_copies(task, static_cast<double>(pitch), 3 * kL2Turnovers), gpu::free_memory_bytes() / 8 / pitch));
}

double weight_deviation(const GemmProblem& problem) {
  return 1 / std::sqrt(std::max<double>(1, static_cast<double>(problem.k)));
}

Scales scales_in(const gpu::Buffer& buffer, const ScaleLayout& layout) {
  return {reinterpret_cast<const float*>(buffer.data()), layout.row_stride, layout.k_stride,
          layout.batch_stride};
}

// What the tensor cores lose of FP8 products, whose sums they keep in about 14 bits, or of TF32 inputs.
// A normalised input may round the other way than the reference's, and narrow weights may not be rounded.
float narrow_loss(const GemmProblem& problem) {
  if (size_bytes(problem.dtype) == 2) {
    const OperandFormat b = b_format(problem);
    const float of_norm = problem.norm ? static_cast<float>(weight_deviation(problem)) : 0;
    const float of_weights = b.fp8() || b.scale.depth == kScaleBlock ? 0.1F : 0;
    return (problem.dtype == DType::bf16 ? 0x1p-3F : 0x1p-6F) * (of_norm + of_weights);
  }
  if (!is_fp8(problem.dtype)) return problem.dtype == DType::tf32 ? 0x1p-7F : 0;
  return 0x1p-8F + (problem.fast_accumulation ? static_cast<float>(problem.k) * 0x1p-17F : 0);
}

struct Tolerance {
  float relative, absolute;
};

// One rounding to the output type, and what fp32 sums lose: tensor cores cut bits off at every 16 of K.
// That is too tight for partial sums kept in 16 bits. cuBLASLt rounds again after an activation or addend.
Tolerance tolerance_for(const GemmProblem& problem, float alpha) {
  const DType type = output_type(problem);
  const float narrow = type == DType::bf16 ? 0x1p-8F : 0x1p-11F;
  const float rounding = type == DType::fp32 ? 0x1p-22F : narrow;
  const float summing = (0x1p-15F + static_cast<float>(problem.k) * 0x1p-26F + narrow_loss(problem)) *
                        std::max(1.0F, std::abs(alpha));
  if (problem.activation == Activation::none && !problem.addend && !problem.bias)
    return {rounding + summing, summing};
  const float gain = is_gated(problem.activation) ? 8 : 4;
  return {gain * (rounding + summing), gain * (rounding + summing)};
}

}  // namespace

int Testbed::copies_for(const Task& task) {
  const GemmProblem& problem = task.problem;
  if (problem.experts <= 1) return cold_copies(task, static_cast<double>(b_pitch(problem)));
  // Each copy has a routing of its own. A few rows reach only some of the experts, and how many rows
  // each has decides the waves and what the L2 keeps.
  constexpr int kLeastRoutings = 8;
  const double share = busy_experts(problem) / static_cast<double>(problem.experts);
  return std::max(kLeastRoutings, cold_copies(task, share * static_cast<double>(b_pitch(problem))));
}

Testbed::Testbed(const Task& task, const TestbedOptions& options, Stream stream)
    : task_(task),
      options_(options),
      copies_(options.cold_weights ? std::max(copies_for(task), colder_copies(task)) : 1),
      b_pitch_(b_pitch(task.problem)),
      b_copies_(task.problem.experts == 0
                    ? copies_
                    : std::min(copies_, cold_copies(task, static_cast<double>(b_pitch_)))),
      a_layout_(usual_a_scales(task.problem)),
      b_layout_(usual_b_scales(task.problem)) {
  if (options.odd_scale_strides) {
    a_layout_ = with_odd_strides(a_layout_);
    b_layout_ = with_odd_strides(b_layout_);
  }
  allocate();
  fill(stream);
}

void Testbed::allocate() {
  const GemmProblem& problem = task_.problem;
  const DType out = output_type(problem);
  const std::array<std::pair<gpu::Buffer*, std::size_t>, 13> wanted{{
      {&norm_weight_, problem.norm ? problem.k * 2 : 0},
      {&normalized_a_, problem.norm ? bytes_of(storage_a(problem), problem.dtype) : 0},
      {&a_, bytes_of(storage_a(problem), problem.dtype)},
      {&b_, b_pitch_ * b_copies_},
      {&a_scales_, is_scaled(problem) ? a_layout_.extent() * sizeof(float) : 0},
      {&b_scales_, has_b_scales(problem) ? b_layout_.extent() * sizeof(float) : 0},
      {&ends_, expert_count(problem) * copies_ * sizeof(std::int32_t)},
      {&c_, problem.addend ? bytes_of(storage_c(problem), out) : 0},
      {&bias_, problem.bias ? std::max<i64>(1, problem.experts) * problem.n * size_bytes(out) : 0},
      {&d_, bytes_of(storage_d(problem), out) + kGuardBytes},
      {&wanted_, problem.batch * problem.m * output_columns(problem) * sizeof(float)},
      {&workspace_, task_.options.workspace_limit},
      {&discrepancy_, sizeof(util::Discrepancy)},
  }};
  std::size_t total = 0;
  for (const auto& [buffer, bytes] : wanted) total += bytes;
  const std::size_t room = std::min(options_.memory_limit, gpu::free_memory_bytes());
  if (total > room) {
    throw gpu::OutOfMemory(fmt::format(
        "its scratch operands need {} MiB of GPU memory, and {} MiB may be used", total >> 20, room >> 20));
  }
  for (const auto& [buffer, bytes] : wanted) *buffer = gpu::Buffer(bytes);
}

void Testbed::fill(Stream stream) {
  const GemmProblem& problem = task_.problem;
  const DType out = output_type(problem);
  u64 seed = 0;
  const auto fill_buffer = [&](const gpu::Buffer& buffer, DType dtype, double scale) {
    const auto count = static_cast<i64>(buffer.bytes() / size_bytes(dtype));
    measure::fill_normal(
        task_.device, {buffer.data(), element_of(dtype), count, static_cast<float>(scale), ++seed}, stream);
  };
  const bool scaled = is_scaled(problem);
  fill_buffer(a_, problem.dtype, scaled ? kByteDeviation : 1 + 2 * static_cast<int>(problem.norm));
  if (const PackedLayout layout{b_format(problem)}; layout.format.packed()) {
    const auto scale = static_cast<float>(weight_deviation(problem) / (layout.has_zeros() ? 6.5 : 2.2));
    for (int copy = 0; copy < b_copies_; ++copy)
      fill_packed(task_.device,
                  {b_.data() + copy * b_pitch_, layout, static_cast<i64>(b_pitch_), scale, ++seed}, stream);
  } else {
    fill_buffer(b_, b_type(problem), has_b_scales(problem) ? kByteDeviation : weight_deviation(problem));
  }
  fill_buffer(c_, out, 1);
  fill_buffer(bias_, out, 1);
  fill_buffer(norm_weight_, problem.dtype, 0.2);
  if (has_b_scales(problem)) fill_scales(stream);
  if (problem.norm) normalize_a(stream);

  std::vector<std::int32_t> ends;
  for (int copy = 0; copy < copies_ && expert_count(problem) > 0; ++copy) {
    std::ranges::copy(options_.ends.empty() ? sample_ends(problem, copy) : options_.ends,
                      std::back_inserter(ends));
  }
  if (!ends.empty()) gpu::copy_and_wait(ends_.data(), ends.data(), ends_.bytes(), stream);
  ends.resize(expert_count(problem));
  compute_wanted(ends, stream);
}

void Testbed::fill_scales(Stream stream) {
  const auto upload = [&](const gpu::Buffer& to, const std::vector<float>& scales) {
    gpu::copy_and_wait(to.data(), scales.data(), to.bytes(), stream);
  };
  if (is_scaled(task_.problem)) upload(a_scales_, sample_scales(a_layout_, 1 / kByteDeviation, 1));
  upload(b_scales_, sample_scales(b_layout_, weight_deviation(task_.problem) / kByteDeviation, 2));
}

void Testbed::normalize_a(Stream stream) const {
  const GemmProblem& problem = task_.problem;
  std::vector<std::byte> a(a_.bytes());
  std::vector<std::byte> weight(norm_weight_.bytes());
  gpu::copy_and_wait(a.data(), a_.data(), a.size(), stream);
  gpu::copy_and_wait(weight.data(), norm_weight_.data(), weight.size(), stream);
  RmsNorm norm = arguments(0).norm;
  norm.weight = weight.data();
  for (i64 row = 0; row < problem.m; ++row) {
    const i64 first = row * storage_a(problem).row_stride;
    store_row(a.data(), first, problem.dtype,
              normalized(load_row(a.data(), first, problem.k, problem.dtype), norm, problem.dtype));
  }
  gpu::copy_and_wait(normalized_a_.data(), a.data(), a.size(), stream);
}

void Testbed::compute_wanted(const std::vector<std::int32_t>& ends, Stream stream) const {
  const GemmProblem& problem = task_.problem;
  const GemmArguments given = arguments(0);
  util::ReferenceParams whole{
      .a = view_of((problem.norm ? normalized_a_ : a_).data(), problem.dtype, storage_a(problem),
                   a_transposed(problem.layout)),
      .b = view_of(b_.data(), b_type(problem), storage_b(problem), b_transposed(problem.layout)),
      .addend = view_of(c_.data(), output_type(problem), storage_c(problem)),
      .bias = bias_.data(),
      .out = reinterpret_cast<float*>(wanted_.data()),
      .extents = {problem.batch, problem.m, output_columns(problem)},
      .k = problem.k,
      .epilogue = epilogue_of(problem),
      .alpha = options_.alpha,
      .beta = options_.beta,
      .a_scales = scale_grid(given.a_scales, a_format(problem)),
      .b_scales = scale_grid(given.b_scales, b_format(problem)),
      .b_scale_rows = std::max(1, b_format(problem).scale.rows),
      .b_format = b_format(problem),
      .part_starts = {problem.parts[0], problem.parts[0] + problem.parts[1]}};
  if (problem.parts[2] == 0) whole.part_starts[1] = 0;
  if (is_packed(problem.packing)) whole.b.batch_stride = std::llround(b_matrix_bytes(problem));
  if (ends.empty()) return compute_reference(task_.device, whole, stream);

  gpu::set_bytes(wanted_.data(), 0, wanted_.bytes(), stream);
  const int a_size = size_bytes(problem.dtype);
  const int b_size = is_packed(problem.packing) ? 1 : size_bytes(b_type(problem));
  const int out_size = size_bytes(output_type(problem));
  for (i64 expert = 0, row = 0; expert < std::ssize(ends); ++expert) {
    const i64 rows = std::clamp<i64>(ends[expert], row, storage_a(problem).rows) - row;
    util::ReferenceParams one = whole;
    one.a.data = a_.data() + row * storage_a(problem).row_stride * a_size;
    if (problem.grouped_k) {
      one.extents.batch = 1;
      one.k = rows;
      one.b.data = b_.data() + whole.b.index(0, row, 0) * b_size;
      one.out += expert * one.extents.count();
      if (problem.addend) one.addend.data = c_.data() + whole.addend.index(expert, 0, 0) * out_size;
    } else {
      one.extents.rows = rows;
      one.b.data = b_.data() + whole.b.index(expert, 0, 0) * b_size;
      one.out += row * whole.extents.columns;
      if (problem.bias) one.bias = bias_.data() + expert * problem.n * out_size;
    }
    if (is_scaled(problem)) one.a_scales.data = whole.a_scales.at(0, row, 0);
    if (has_b_scales(problem)) one.b_scales.data = whole.b_scales.at(expert, 0, 0);
    if (one.extents.rows > 0) compute_reference(task_.device, one, stream);
    row += rows;
  }
}

GemmArguments Testbed::arguments(int copy) const {
  const GemmProblem& problem = task_.problem;
  GemmArguments arguments{
      .a = a_.data(),
      .c = c_.data(),
      .bias = bias_.data(),
      .d = d_.data(),
      .alpha = options_.alpha,
      .beta = problem.addend ? options_.beta : 0,
      .a_scales = scales_in(a_scales_, a_layout_),
      .b_scales = scales_in(b_scales_, b_layout_),
      .ends = reinterpret_cast<const std::int32_t*>(ends_.data()) + copy % copies_ * expert_count(problem),
      .norm = {norm_weight_.data(), 0.5F, 1}};
  for (i64 part = 0, row = 0; part < part_count(problem); row += problem.parts.at(part++)) {
    arguments.b.at(part) = b_.data() + copy % b_copies_ * b_pitch_ + b_row_offset(problem, row);
    if (part == 0 || !has_b_scales(problem)) continue;
    Scales& scales = arguments.part_scales.at(part - 1) = arguments.b_scales;
    scales.data =
        scale_grid(scales, b_format(problem)).at(0, row / std::max(1, b_format(problem).scale.rows), 0);
  }
  return arguments;
}

measure::Call Testbed::call(std::shared_ptr<const Runner> runner) const {
  if (runner->workspace_bytes() > workspace_.bytes()) {
    throw std::runtime_error(fmt::format("it needs {} bytes of workspace; the limit is {}",
                                         runner->workspace_bytes(), workspace_.bytes()));
  }
  return [this, runner = std::move(runner)](int index, Stream stream) {
    runner->launch(arguments(index), workspace_.data(), stream);
  };
}

measure::Candidate Testbed::candidate(const AnyKernel& kernel) const {
  if (const auto* config = std::get_if<GemmConfig>(&kernel)) {
    measure::Candidate made{
        describe(*config), {}, [this, ours = *config] { return call(make_native(ours, task_)); }};
    if (fits(*config, task_)) made.kernels.push_back(kernel_source(*config, task_.problem));
    return made;
  }
  if (const auto* algorithm = std::get_if<LtAlgorithm>(&kernel))
    return {
        describe(*algorithm), {}, [this, theirs = *algorithm] { return call(make_cublaslt(theirs, task_)); }};
  return {"cuBLASLt default", {}, [this] { return call(make_vendor_default(task_, kNativeAlignment)); }};
}

measure::Candidate Testbed::planned(const PlanOptions& options) {
  const GemmPlan plan(task_.problem, options);
  return measure::ready_candidate(plan.describe(), [this, plan](int index, Stream stream) {
    plan.launch(arguments(index), {workspace_.data(), workspace_.bytes()}, stream);
  });
}

std::vector<measure::Candidate> Testbed::shipped() {
  std::vector<measure::Candidate> all;
  for (const Tiling& tiling : precompiled_tilings(operands_of(task_.problem)))
    all.push_back(candidate(usual_config(tiling, task_)));
  return all;
}

void Testbed::reset(Stream stream) {
  // All ones is a NaN in every type, and one that no conversion produces.
  gpu::set_bytes(d_.data(), 0xFF, d_.bytes(), stream);
  gpu::set_bytes(workspace_.data(), 0xFF, workspace_.bytes(), stream);
}

std::optional<std::string> Testbed::verify(Stream stream) {
  const GemmProblem& problem = task_.problem;
  const DType out = output_type(problem);
  const util::Extents extents{problem.batch, problem.m, output_columns(problem)};
  const Tolerance tolerance = tolerance_for(problem, options_.alpha);
  gpu::set_bytes(discrepancy_.data(), 0, discrepancy_.bytes(), stream);
  measure::compare(task_.device,
                   {.got = view_of(d_.data(), out, storage_d(problem)),
                    .wanted = reinterpret_cast<const float*>(wanted_.data()),
                    .extents = extents,
                    .buffer_elements = static_cast<i64>(d_.bytes() / size_bytes(out)),
                    .relative = tolerance.relative,
                    .absolute = tolerance.absolute,
                    .result = reinterpret_cast<util::Discrepancy*>(discrepancy_.data())},
                   stream);
  util::Discrepancy found{};
  gpu::copy_and_wait(&found, discrepancy_.data(), sizeof found, stream);
  if (found.wrong > 0) {
    const auto at = static_cast<i64>(found.last_wrong);
    return fmt::format("{} of {} values are wrong, the last in row {}, column {}", found.wrong,
                       extents.count(), at / extents.columns, at % extents.columns);
  }
  if (const i64 stray = static_cast<i64>(found.written) - extents.count(); stray != 0) {
    return fmt::format("{} values were written outside the output", stray);
  }
  return std::nullopt;
}

}  // namespace warpwright::gemm
