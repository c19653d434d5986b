// `linear` and `matmul` on tensors as they lie. Both return None for arguments that they cannot take. The
// Python side then names the mistake or copies the awkward tensor, so a good call pays for neither.
#include "warpwright/gemm.hpp"

#include <nanobind/nanobind.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <cstdint>
#include <vector>

#include "areas.hpp"
#include "base/problem.hpp"
#include "matrices.hpp"
#include "plan_cache.hpp"
#include "tensor.hpp"

namespace nb = nanobind;

namespace warpwright::python {
namespace {

struct GemmHash {
  std::size_t operator()(const GemmProblem& problem) const {
    return hash_sizes({problem.m, problem.n, problem.k, problem.batch, problem.a.row.value_or(0)});
  }
};

// A product, filled in one operand at a time. Each `set_` says whether the operand fits those before it.
class Product {
 public:
  // With `batched`, all but the last two axes are a batch; otherwise all but the last are rows.
  bool set_a(nb::handle tensor, bool batched, bool tf32) {
    const auto a = try_view(tensor);
    if (!a || !a->dtype || size_bytes(*a->dtype) == 1 || a->shape.empty()) return false;
    tensor_a_ = tensor;
    a_ = *a;
    row_axes_ = batched ? 1 : a->shape.size() - 1;
    const auto matrices = as_matrices(a->shape, a->strides, row_axes_);
    if (!matrices) return false;
    const auto operand = as_operand(*matrices);
    if (!operand) return false;
    problem_.batch = matrices->batch.size;
    problem_.m = matrices->rows.size;
    problem_.k = matrices->columns.size;
    problem_.dtype = tf32 && a->dtype == DType::fp32 ? DType::tf32 : *a->dtype;
    problem_.layout = layout_of(operand->transposed, false);
    problem_.a = operand->strides;
    arguments_.a = a->data;
    return true;
  }

  // `stored_n_by_k` is true for a linear layer's weight.
  bool set_b(const TensorView& b, bool stored_n_by_k) {
    const auto stored = as_matrices(b.shape, b.strides, 1);
    if (!stored || !matches_a(b)) return false;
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

  bool set_weights(const nb::tuple& weights) {
    if (weights.size() == 1) {
      const auto weight = try_view(weights[0]);
      return weight && set_b(*weight, true);
    }
    if (weights.empty() || weights.size() > problem_.parts.size()) return false;
    for (std::size_t part = 0; part < weights.size(); ++part) {
      if (!set_part(part, weights[part])) return false;
    }
    problem_.layout = layout_of(a_transposed(problem_.layout), true);
    return true;
  }

  bool set_activation(Activation activation) {
    problem_.activation = activation;
    const auto& parts = problem_.parts;
    return activation != Activation::swiglu || (problem_.n % 2 == 0 && parts[0] == parts[1] && parts[2] == 0);
  }

  bool set_bias(nb::handle tensor) {
    const auto bias = try_view(tensor);
    if (!bias || !matches_a(*bias) || bias->shape.size() != 1 || bias->shape[0] != problem_.n) return false;
    problem_.bias = true;
    arguments_.bias = bias->data;
    return problem_.n <= 1 || bias->strides[0] == 1;
  }

  bool set_residual(nb::handle tensor) {
    const auto residual = try_view(tensor);
    if (!residual || !read_like_output(*residual, problem_.c)) return false;
    problem_.addend = true;
    arguments_.c = residual->data;
    arguments_.beta = 1.0F;
    return true;
  }

  nb::object run(std::string_view backend, const Settings& settings) {
    nb::object output = new_empty(tensor_a_, output_shape());
    launch(view(output).data, backend, settings);
    return output;
  }

  // Declines an output that may share memory with an input, or with itself.
  bool run_into(nb::handle tensor, std::string_view backend, const Settings& settings) {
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

 private:
  [[nodiscard]] bool matches_a(const TensorView& other) const {
    return other.device == a_.device && other.dtype == a_.dtype;
  }

  bool set_part(std::size_t part, nb::handle tensor) {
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

  void launch(void* output, std::string_view backend, const Settings& settings) {
    const PlanOptions options = plan_options(a_.device, backend, settings);
    if (problem_.batch == 0 || problem_.m == 0 || problem_.n == 0) return;
    arguments_.d = output;
    const auto plan = cached_plan<GemmPlan, GemmHash>(canonical(problem_), options);
    const Scratch scratch(tensor_a_, plan.workspace_bytes(arguments_));
    plan.launch(arguments_, scratch.workspace(), current_stream(options.device));
  }

  nb::handle tensor_a_;
  TensorView a_;
  std::size_t row_axes_ = 1;
  GemmProblem problem_;
  GemmArguments arguments_;
};

nb::object linear(nb::handle x, const nb::tuple& weights, nb::handle bias, nb::handle residual,
                  std::string_view activation, std::string_view backend, const Settings& settings,
                  bool tf32) {
  Product product;
  const bool fits = product.set_a(x, false, tf32) && product.set_weights(weights) &&
                    product.set_activation(parse_activation(activation)) &&
                    (bias.is_none() || product.set_bias(bias)) &&
                    (residual.is_none() || product.set_residual(residual));
  return fits ? product.run(backend, settings) : nb::none();
}

nb::object matmul(nb::handle a, nb::handle b, nb::handle out, std::string_view backend,
                  const Settings& settings, bool tf32) {
  Product product;
  const auto right = try_view(b);
  if (!right || !product.set_a(a, right->shape.size() > 2, tf32) || !product.set_b(*right, false))
    return nb::none();
  if (out.is_none()) return product.run(backend, settings);
  return product.run_into(out, backend, settings) ? nb::borrow(out) : nb::none();
}

}  // namespace

void bind_gemm(nb::module_& module) {
  using namespace nb::literals;
  module.def("linear", linear, "x"_a, "weights"_a, "bias"_a.none(), "residual"_a.none(), "activation"_a,
             "backend"_a, "settings"_a, "tf32"_a);
  module.def("matmul", matmul, "a"_a, "b"_a, "out"_a.none(), "backend"_a, "settings"_a, "tf32"_a);
}

}  // namespace warpwright::python
