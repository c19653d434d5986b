// Turns the tensors of a call into a problem and its arguments, and launches it.
#pragma once

#include <nanobind/nanobind.h>

#include <algorithm>
#include <cstdint>
#include <vector>

#include "gpu/device.hpp"
#include "matrices.hpp"
#include "ops/gemm/problem.hpp"
#include "packing.hpp"
#include "plan_cache.hpp"
#include "scales.hpp"
#include "tensor.hpp"
#include "warpwright/gemm.hpp"

namespace warpwright::python {

struct GemmHash {
  std::size_t operator()(const GemmProblem& problem) const {
    return hash_sizes({problem.m, problem.n, problem.k, problem.batch, problem.a.row.value_or(0)});
  }
};

// On the current stream. `like` is a tensor on the options' device.
inline void launch_product(const GemmProblem& problem, const GemmArguments& arguments, PlanOptions options,
                           nanobind::handle like) {
  if (problem.batch == 0 || problem.m == 0 || problem.n == 0) return;
  Stream stream = current_stream(options.device);
  options.sm_limit = gpu::sm_limit_on(stream, options.sm_limit);
  const auto plan = cached_plan<GemmPlan, GemmHash>(canonical(problem), options);
  const Scratch scratch(like, plan.workspace_bytes(arguments));
  plan.launch(arguments, scratch.workspace(), stream);
}

// A product, filled in one operand at a time. Each `set_` says whether the operand fits those before it.
class Product {
 public:
  // With `batched`, all but the last two axes are a batch; otherwise all but the last are rows.
  bool set_a(nanobind::handle tensor, bool batched) {
    const auto a = try_view(tensor);
    return a && set_a(tensor, *a, batched);
  }

  // `like` has the type and device of `a`. The sizes of `a` are borrowed, and `launch` does not read them.
  bool set_a(nanobind::handle like, const TensorView& a, bool batched) {
    if (!a.dtype || a.shape.empty()) return false;
    tensor_a_ = like;
    a_ = a;
    row_axes_ = batched ? 1 : a.shape.size() - 1;
    const auto matrices = as_matrices(a.shape, a.strides, row_axes_);
    if (!matrices) return false;
    const auto operand = as_operand(*matrices);
    if (!operand) return false;
    problem_.batch = matrices->batch.size;
    problem_.m = matrices->rows.size;
    problem_.k = matrices->columns.size;
    problem_.dtype = *a.dtype;
    problem_.layout = layout_of(operand->transposed, false);
    problem_.a = operand->strides;
    arguments_.a = a.data;
    return true;
  }

  // After `set_a`: takes float32 at the precision that PyTorch is set to.
  void follow_precision() {
    if (problem_.dtype == DType::fp32 && allows_tf32()) problem_.dtype = DType::tf32;
  }

  // `stored_n_by_k` is true for a linear layer's weight.
  bool set_b(const TensorView& b, bool stored_n_by_k) {
    const auto stored = as_matrices(b.shape, b.strides, 1);
    if (!stored || !matches_a(b) || is_scaled()) return false;
    if (!std::ranges::equal(b.shape.first(b.shape.size() - 2),
                            a_.shape.first(a_.shape.size() - 1 - row_axes_))) {
      return false;
    }
    const Matrices matrices = stored_n_by_k ? stored->transposed() : *stored;
    const auto operand = as_operand(matrices);
    if (!operand || matrices.rows.size != problem_.k) return false;
    problem_.n = matrices.columns.size;
    problem_.layout = layout_of(a_transposed(problem_.layout), operand->transposed);
    problem_.b = operand->strides;
    arguments_.b[0] = b.data;
    return true;
  }

  bool set_weights(const nanobind::tuple& weights) {
    if (weights.size() == 1) {
      const auto weight = try_view(weights[0]);
      return weight && set_b(*weight, true);
    }
    if (weights.empty() || weights.size() > problem_.parts.size() || is_scaled()) return false;
    for (std::size_t part = 0; part < weights.size(); ++part) {
      if (!set_part(part, weights[part])) return false;
    }
    problem_.layout = layout_of(a_transposed(problem_.layout), true);
    return true;
  }

  // A and B for products that have no fallback for odd layouts: those in 8 bits, and those of experts.
  bool set_aligned(nanobind::handle x, nanobind::handle weights, bool experts) {
    const auto b = try_view(weights);
    if (!set_a(x, false) || !b || !b->dtype || b->device != a_.device) return false;
    if (b->shape.size() != (experts ? 3 : 2) || b->shape.back() != problem_.k) return false;
    if (experts && (a_.shape.size() != 2 || b->shape[0] == 0)) return false;
    if (size_bytes(problem_.dtype) > (experts ? 2 : 1)) return false;
    if (b->dtype != a_.dtype && !(is_fp8(problem_.dtype) && is_fp8(*b->dtype))) return false;

    const Matrices stored = *as_matrices(b->shape, b->strides, 1);
    const auto a_strides = aligned_rows(a_, *as_matrices(a_.shape, a_.strides, row_axes_));
    const auto along_k = aligned_rows(*b, stored);
    const auto b_strides = along_k || is_scaled() ? along_k : aligned_rows(*b, stored.transposed());
    if (!a_strides || !b_strides) return false;
    problem_.n = stored.rows.size;
    problem_.experts = experts ? stored.batch.size : 0;
    problem_.b_dtype = b->dtype;
    problem_.layout = layout_of(false, along_k.has_value());
    problem_.a = *a_strides;
    problem_.b = *b_strides;
    arguments_.b[0] = b->data;
    return true;
  }

  // B, as parts of those widths that are widened to A's 16 bits. They are packed if they come with no scales,
  // and `format` names the packing. Otherwise they are e4m3, and it names the scaling.
  bool set_narrow_weights(const nanobind::tuple& weights, const nanobind::tuple& scales,
                          std::string_view format, const nanobind::tuple& widths) {
    const std::size_t count = weights.size();
    if (count == 0 || count > problem_.parts.size() || widths.size() != count) return false;
    if (size_bytes(problem_.dtype) != 2 || (!scales.empty() && scales.size() != count)) return false;
    const auto a_strides = aligned_rows(a_, *as_matrices(a_.shape, a_.strides, row_axes_));
    if (!a_strides) return false;
    problem_.a = *a_strides;
    problem_.layout = Layout::nt;
    if (scales.empty()) {
      problem_.packing = parse_packing(format);
    } else {
      problem_.b_dtype = DType::e4m3;
      problem_.scaling = parse_scaling(format);
    }
    for (std::size_t part = 0; part < count; ++part) {
      const auto weight = try_view(weights[part]);
      const auto width = nanobind::cast<std::int64_t>(widths[part]);
      if (!weight || weight->device != a_.device || weight->shape.size() != 2) return false;
      const bool fits = scales.empty() ? is_packed(problem_.packing) &&
                                             holds_packed(*weight, problem_.packing, width, problem_.k)
                                       : set_fp8_part(part, *weight, width, scales[part]);
      if (!fits || (count > 1 && width == 0)) return false;
      if (count > 1) problem_.parts.at(part) = width;
      problem_.n += width;
      arguments_.b.at(part) = weight->data;
    }
    return true;
  }

  // Our kernels need this of the bias and the residual, and for narrow weights there are no others.
  [[nodiscard]] bool has_aligned_epilogue() const {
    const auto address = [](const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); };
    return (address(arguments_.bias) | address(arguments_.c)) % 16 == 0;
  }

  [[nodiscard]] bool is_scaled() const { return warpwright::is_scaled(problem_); }

  void set_arithmetic(DType out_dtype, bool fast_accumulation) {
    problem_.out_dtype = out_dtype;
    problem_.fast_accumulation = fast_accumulation;
  }

  // Throws for shapes that no scaling has.
  bool set_scales(nanobind::handle x_scale, nanobind::handle weight_scale) {
    const auto of_a = try_view(x_scale);
    const auto of_b = try_view(weight_scale);
    const auto usable = [&](const auto& scale) {
      return scale && scale->device == a_.device && scale->dtype == DType::fp32;
    };
    if (!usable(of_a) || !usable(of_b)) return false;
    const auto found = read_scales(problem_, a_.shape, *of_a, *of_b);
    if (!found) return false;
    problem_.scaling = found->scaling;
    arguments_.a_scales = found->a;
    arguments_.b_scales = found->b;
    return true;
  }

  bool set_ends(nanobind::handle tensor) {
    const auto ends = try_view(tensor);
    if (!ends || !ends->is_int32 || ends->device != a_.device || ends->shape.size() != 1) return false;
    arguments_.ends = static_cast<const std::int32_t*>(ends->data);
    return ends->shape[0] == problem_.experts && (problem_.experts == 1 || ends->strides[0] == 1);
  }

  bool set_activation(Activation activation) {
    if (is_gated(activation) && problem_.experts > 0 && problem_.layout != Layout::nt) return false;
    problem_.activation = activation;
    const auto& parts = problem_.parts;
    return !is_gated(activation) || (problem_.n % 2 == 0 && parts[0] == parts[1] && parts[2] == 0);
  }

  bool set_bias(nanobind::handle tensor) {
    const auto bias = try_view(tensor);
    if (!bias || bias->device != a_.device || bias->dtype != output_type(problem_)) return false;
    if (bias->shape.size() != 1 || bias->shape[0] != problem_.n) return false;
    problem_.bias = true;
    arguments_.bias = bias->data;
    return problem_.n <= 1 || bias->strides[0] == 1;
  }

  bool set_residual(nanobind::handle tensor) {
    const auto residual = try_view(tensor);
    if (!residual || !read_like_output(*residual, problem_.c)) return false;
    set_addend(residual->data);
    return true;
  }

  // `data` is contiguous, unless `set_residual` has read its strides.
  void set_addend(const void* data) {
    problem_.addend = true;
    arguments_.c = data;
    arguments_.beta = 1.0F;
  }

  nanobind::object run(std::string_view backend, const Settings& settings) {
    Allocation output = new_empty(tensor_a_, output_shape(), output_type(problem_));
    launch(output.data, backend, settings);
    return std::move(output.tensor);
  }

  // Declines an output that may share memory with an input, or with itself.
  bool run_into(nanobind::handle tensor, std::string_view backend, const Settings& settings) {
    const auto output = try_view(tensor);
    if (!output || !read_like_output(*output, problem_.d)) return false;
    const Storage d = storage_d(problem_);
    if (d.batch > 1 && d.batch_stride < d.rows * d.row_stride) return false;
    const auto overlaps = [&](const void* data, const Storage& stored) {
      const auto address = [](const void* pointer) { return reinterpret_cast<std::intptr_t>(pointer); };
      const std::int64_t offset = (address(data) - address(output->data)) / size_bytes(problem_.dtype);
      return offset < d.extent() && -offset < stored.extent();
    };
    if (overlaps(arguments_.a, storage_a(problem_)) || overlaps(arguments_.b[0], storage_b(problem_)))
      return false;
    launch(output->data, backend, settings);
    return true;
  }

  // `output` is contiguous, unless `run_into` has read its strides.
  void launch(void* output, std::string_view backend, const Settings& settings) {
    arguments_.d = output;
    launch_product(problem_, arguments_, plan_options(a_.device, backend, settings), tensor_a_);
  }

 private:
  [[nodiscard]] bool matches_a(const TensorView& other) const {
    return other.device == a_.device && other.dtype == a_.dtype;
  }

  // The strides of row-major matrices whose rows all start on 16 bytes.
  static std::optional<Strides> aligned_rows(const TensorView& tensor, const Matrices& matrices) {
    const auto aligned = [&](Axis axis) {
      return axis.size == 1 || axis.stride * size_bytes(*tensor.dtype) % 16 == 0;
    };
    const bool all = reinterpret_cast<std::uintptr_t>(tensor.data) % 16 == 0 && aligned(matrices.rows) &&
                     aligned(matrices.batch);
    return all || matrices.empty() ? row_major(matrices) : std::nullopt;
  }

  bool set_part(std::size_t part, nanobind::handle tensor) {
    const auto weight = try_view(tensor);
    if (!weight || !matches_a(*weight) || weight->shape.size() != 2) return false;
    const Axis rows{weight->shape[0], weight->strides[0]};
    const Axis columns{weight->shape[1], weight->strides[1]};
    const auto strides = row_major({.rows = rows, .columns = columns});
    if (!strides || rows.size == 0 || columns.size != problem_.k) return false;
    if (part > 0 && *strides != problem_.b) return false;
    problem_.b = *strides;
    problem_.parts.at(part) = rows.size;
    problem_.n += rows.size;
    arguments_.b.at(part) = weight->data;
    return true;
  }

  // The weight is contiguous, and the scales are a matrix with a value for each of the scaling's blocks.
  bool set_fp8_part(std::size_t part, const TensorView& weight, std::int64_t width, nanobind::handle tensor) {
    const auto scales = try_view(tensor);
    const ScaleFormat format = b_format(problem_).scale;
    if (weight.dtype != DType::e4m3 || !std::ranges::equal(weight.shape, std::array{width, problem_.k}))
      return false;
    if (aligned_rows(weight, *as_matrices(weight.shape, weight.strides, 1)) != Strides{}) return false;
    if (!scales || scales->dtype != DType::fp32 || scales->device != a_.device) return false;
    const std::array blocks{scale_blocks(width, format.rows), scale_blocks(problem_.k, format.depth)};
    if (!std::ranges::equal(scales->shape, blocks)) return false;
    const auto stride = [&](int axis) { return blocks.at(axis) > 1 ? scales->strides[axis] : 0; };
    (part == 0 ? arguments_.b_scales : arguments_.part_scales.at(part - 1)) = {
        static_cast<const float*>(scales->data), stride(0), stride(1)};
    return true;
  }

  [[nodiscard]] std::vector<std::int64_t> output_shape() const {
    std::vector<std::int64_t> shape(a_.shape.begin(), a_.shape.end());
    shape.back() = output_columns(problem_);
    return shape;
  }

  bool read_like_output(const TensorView& tensor, Strides& strides) const {
    if (!matches_a(tensor) || !std::ranges::equal(tensor.shape, output_shape())) return false;
    const auto matrices = as_matrices(tensor.shape, tensor.strides, row_axes_);
    const auto found = matrices ? row_major(*matrices) : std::nullopt;
    if (found) strides = *found;
    return found.has_value();
  }

  nanobind::handle tensor_a_;
  TensorView a_;
  std::size_t row_axes_ = 1;
  GemmProblem problem_;
  GemmArguments arguments_;
};

}  // namespace warpwright::python
