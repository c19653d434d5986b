// The products of a backward pass, read from sizes and strides so that PyTorch makes no view.
#pragma once

#include <nanobind/nanobind.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "product.hpp"

namespace warpwright::python {

// A matrix in a tensor's memory. Unlike a `TensorView`, it owns its sizes.
class Matrix {
 public:
  // With one row for each index of the leading axes. Empty if that needs a copy, or has no elements.
  static std::optional<Matrix> of(nanobind::handle tensor) {
    const auto whole = try_view(tensor);
    if (!whole || !whole->dtype || whole->shape.empty()) return std::nullopt;
    const auto matrices = as_matrices(whole->shape, whole->strides, whole->shape.size() - 1);
    if (!matrices || matrices->empty()) return std::nullopt;
    Matrix matrix;
    matrix.whole_ = *whole;
    matrix.element_bytes_ = size_bytes(*whole->dtype);
    matrix.shape_ = {matrices->rows.size, matrices->columns.size};
    matrix.strides_ = {whole->shape.size() == 2 ? whole->strides[0] : matrices->rows.stride,
                       matrices->columns.stride};
    return matrix;
  }

  [[nodiscard]] std::int64_t rows() const { return shape_[0]; }
  [[nodiscard]] std::int64_t columns() const { return shape_[1]; }
  [[nodiscard]] std::int64_t column_stride() const { return strides_[1]; }

  [[nodiscard]] Matrix transposed() const {
    Matrix result = *this;
    std::swap(result.shape_[0], result.shape_[1]);
    std::swap(result.strides_[0], result.strides_[1]);
    return result;
  }

  [[nodiscard]] Matrix slice(std::int64_t first_column, std::int64_t count) const {
    Matrix result = *this;
    result.whole_.data = static_cast<std::byte*>(whole_.data) + first_column * strides_[1] * element_bytes_;
    result.shape_[1] = count;
    return result;
  }

  // Valid while this matrix lives.
  [[nodiscard]] TensorView borrowed() const {
    TensorView result = whole_;
    result.shape = shape_;
    result.strides = strides_;
    return result;
  }

 private:
  TensorView whole_;
  std::int64_t element_bytes_ = 0;
  std::array<std::int64_t, 2> shape_{}, strides_{};
};

// `like` has the type and device of `a`.
inline bool set_matrices(Product& product, nanobind::handle like, const Matrix& a, const Matrix& b,
                         bool stored_n_by_k) {
  if (!product.set_a(like, a.borrowed(), false)) return false;
  product.follow_precision();
  return product.set_b(b.borrowed(), stored_n_by_k);
}

// Contiguous, with the leading axes of `like`.
inline Allocation new_rows(nanobind::handle like, std::int64_t columns) {
  const Sizes sizes = view(like).shape;
  std::vector<std::int64_t> shape(sizes.begin(), sizes.end());
  shape.back() = columns;
  return new_empty(like, shape);
}

// A weight's rows, and its stride along a row.
using WeightLayout = std::pair<std::int64_t, std::int64_t>;

// All products are read before any is launched, so a call that is declined has done nothing.
class LinearBackward {
 public:
  explicit LinearBackward(nanobind::handle grad) : grad_(grad) {}

  // `wanted` begins with a flag for `x` and one for each weight. Of `x` and `weights`, only what those
  // gradients need must be given. Without weights, `layouts` describes them.
  bool read(nanobind::handle x, const nanobind::list& weights, std::vector<WeightLayout> layouts,
            const std::vector<bool>& wanted) {
    std::vector<Matrix> kept;
    for (const nanobind::handle tensor : weights) {
      const auto weight = Matrix::of(tensor);
      if (!weight || (!kept.empty() && weight->columns() != kept[0].columns())) return false;
      kept.push_back(*weight);
      layouts.emplace_back(weight->rows(), weight->column_stride());
    }
    const auto grad = Matrix::of(grad_);
    const auto input = Matrix::of(x);
    if (!grad || wanted.size() <= layouts.size() || (wanted[0] && kept.size() != layouts.size()))
      return false;

    std::int64_t start = 0;
    parts_.resize(layouts.size());
    for (std::size_t index = 0; index < layouts.size(); ++index) {
      const auto [width, step] = layouts[index];
      if (width <= 0 || width > grad->columns() - start) return false;
      const Matrix columns = grad->slice(start, width);
      start += width;
      Part& part = parts_[index];
      if (wanted[0]) {
        depth_ = kept[index].columns();
        if (!set_matrices(part.for_x.emplace(), grad_, columns, kept[index].transposed(), true)) return false;
      }
      if (!wanted[index + 1]) continue;
      if (!input) return false;
      part.shape = {width, input->columns()};
      part.transposed = step != 1;  // autograd would copy a gradient that is not laid out as its weight is
      const Matrix left = (part.transposed ? *input : columns).transposed();
      if (!set_matrices(part.for_weight.emplace(), grad_, left, part.transposed ? columns : *input, false))
        return false;
    }
    return start == grad->columns();
  }

  // The gradient of `x`, then that of each weight, with None for those that are not wanted.
  nanobind::list run(std::string_view backend, const Settings& settings) {
    Allocation grad_x{nanobind::none()};
    nanobind::list gradients;
    for (Part& part : parts_) {
      if (part.for_x) {
        Allocation sum = new_rows(grad_, depth_);
        if (!grad_x.tensor.is_none()) part.for_x->set_addend(grad_x.data);
        part.for_x->launch(sum.data, backend, settings);
        grad_x = std::move(sum);
      }
      Allocation grad_weight{nanobind::none()};
      if (part.for_weight) {
        grad_weight = part.transposed ? new_column_major(grad_, part.shape[0], part.shape[1])
                                      : new_empty(grad_, part.shape);
        part.for_weight->launch(grad_weight.data, backend, settings);
      }
      gradients.append(grad_weight.tensor);
    }
    gradients.insert(0, grad_x.tensor);
    return gradients;
  }

 private:
  // What one of the joined weights adds.
  struct Part {
    std::optional<Product> for_x, for_weight;
    std::array<std::int64_t, 2> shape{};
    bool transposed = false;
  };

  nanobind::handle grad_;
  std::int64_t depth_ = 0;
  std::vector<Part> parts_;
};

// The gradients of `a` and of the matrix `b`, or None if they are declined. Each needs the other operand, and
// is left out where that is None.
inline nanobind::object matmul_backward(nanobind::handle grad, nanobind::handle a, nanobind::handle b,
                                        std::string_view backend, const Settings& settings) {
  const auto upstream = Matrix::of(grad);
  const auto left = Matrix::of(a);
  const auto right = Matrix::of(b);
  Product for_a;
  Product for_b;
  const bool fits =
      upstream &&
      (b.is_none() || (right && set_matrices(for_a, grad, *upstream, right->transposed(), false))) &&
      (a.is_none() || (left && set_matrices(for_b, grad, left->transposed(), *upstream, false)));
  if (!fits) return nanobind::none();

  Allocation grad_a{nanobind::none()};
  Allocation grad_b{nanobind::none()};
  if (right) {
    grad_a = new_rows(grad, right->rows());
    for_a.launch(grad_a.data, backend, settings);
  }
  if (left) {
    grad_b = new_empty(grad, std::array{left->columns(), upstream->columns()});
    for_b.launch(grad_b.data, backend, settings);
  }
  return nanobind::make_tuple(grad_a.tensor, grad_b.tensor);
}

}  // namespace warpwright::python
