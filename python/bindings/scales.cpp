#include "scales.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>
#include <string>
#include <vector>

#include "matrices.hpp"
#include "ops/gemm/problem.hpp"

namespace warpwright::python {
namespace {

using Shape = std::initializer_list<std::int64_t>;

bool is_single(Sizes shape) {
  return std::ranges::all_of(shape, [](std::int64_t size) { return size == 1; });
}

// Whether the shape is `leading` and then `last`.
bool has_shape(const TensorView& tensor, Sizes leading, Shape last) {
  return tensor.shape.size() == leading.size() + last.size() &&
         std::ranges::equal(tensor.shape.first(leading.size()), leading) &&
         std::ranges::equal(tensor.shape.last(last.size()), last);
}

// As Python prints it.
std::string shape_text(Sizes leading, Shape last = {}) {
  std::vector<std::int64_t> sizes(leading.begin(), leading.end());
  sizes.insert(sizes.end(), last);
  return fmt::format("({}{})", fmt::join(sizes, ", "), sizes.size() == 1 ? "," : "");
}

// The axes are the experts if there are any, the rows and the blocks along K, and the last ones may be
// absent.
Scales weight_strides(const TensorView& scale, bool experts) {
  const auto stride = [&](std::size_t axis) {
    return axis < scale.shape.size() && scale.shape[axis] > 1 ? scale.strides[axis] : 0;
  };
  const std::size_t rows = experts ? 1 : 0;
  return {static_cast<const float*>(scale.data), stride(rows), stride(rows + 1), experts ? stride(0) : 0};
}

std::optional<Scales> x_strides(const TensorView& scale) {
  const auto* data = static_cast<const float*>(scale.data);
  if (scale.shape.empty()) return Scales{data, 0};
  const auto matrices = as_matrices(scale.shape, scale.strides, scale.shape.size() - 1);
  if (!matrices) return std::nullopt;
  return Scales{data, matrices->rows.stride, matrices->columns.size > 1 ? matrices->columns.stride : 0};
}

}  // namespace

// Where two scalings fit, they mean the same numbers, and the simpler is taken.
std::optional<ProductScales> read_scales(const GemmProblem& problem, Sizes x_shape, const TensorView& x_scale,
                                         const TensorView& weight_scale) {
  const Sizes rows = x_shape.first(x_shape.size() - 1);
  const Sizes experts(&problem.experts, problem.experts > 0 ? 1 : 0);
  const std::int64_t n_blocks = scale_blocks(problem.n);
  const std::int64_t k_blocks = scale_blocks(problem.k);
  const auto x_has = [&](std::int64_t columns) {
    return has_shape(x_scale, rows, {columns}) || has_shape(x_scale, {}, {problem.m, columns}) ||
           (problem.m == 1 && columns == 1 && is_single(x_scale.shape));
  };
  const auto weight_has = [&](Shape last) { return has_shape(weight_scale, experts, last); };
  const bool x_whole = is_single(x_scale.shape);
  const bool weight_whole = is_single(weight_scale.shape) || weight_has({}) || weight_has({1, 1});
  const bool weight_by_row = weight_has({problem.n, 1}) || (experts.empty() && weight_has({problem.n}));

  Scaling scaling = Scaling::block;
  if ((x_whole || x_has(1)) && (weight_whole || weight_by_row)) {
    scaling = x_whole && weight_whole ? Scaling::tensor : Scaling::row;
  } else if (!x_has(k_blocks) || !weight_has({n_blocks, k_blocks})) {
    throw std::invalid_argument(
        fmt::format("x_scale and weight_scale have shapes {} and {}. Expected () and {} for a scale per "
                    "tensor, {} and {} "
                    "per row, or {} and {} per block",
                    shape_text(x_scale.shape), shape_text(weight_scale.shape), shape_text(experts),
                    shape_text(rows, {1}), shape_text(experts, {problem.n, 1}), shape_text(rows, {k_blocks}),
                    shape_text(experts, {n_blocks, k_blocks})));
  }
  const auto a = x_strides(x_scale);
  if (!a) return std::nullopt;
  return ProductScales{scaling, *a, weight_strides(weight_scale, !experts.empty())};
}

std::optional<ProductScales> read_expert_scales(std::int64_t experts, std::int64_t n, std::int64_t k,
                                                const TensorView& scale) {
  const auto has = [&](Shape last) { return has_shape(scale, {&experts, 1}, last); };
  const Scales strides = weight_strides(scale, true);
  if (is_single(scale.shape) || has({}) || has({1, 1})) return ProductScales{Scaling::tensor, {}, strides};
  if (has({n, 1})) return ProductScales{Scaling::row, {}, strides};
  if (has({scale_blocks(n), scale_blocks(k)})) return ProductScales{Scaling::block, {}, strides};
  return std::nullopt;
}

}  // namespace warpwright::python
