// Reads the tensors of one of the two weights of a block of experts.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>

#include "matrices.hpp"
#include "packing.hpp"
#include "scales.hpp"
#include "tensor.hpp"
#include "warpwright/moe.hpp"

namespace warpwright::python {

inline bool starts_aligned(const TensorView& tensor) {
  return reinterpret_cast<std::uintptr_t>(tensor.data) % 16 == 0;
}

// Whether the tensor is contiguous, has that shape, and lies where `like` does.
inline bool is_matrix(const std::optional<TensorView>& tensor, const TensorView& like, std::int64_t rows,
                      std::int64_t columns) {
  return tensor && tensor->device == like.device &&
         std::ranges::equal(tensor->shape, std::array{rows, columns}) &&
         row_major(*as_matrices(tensor->shape, tensor->strides, 1)) == Strides{};
}

struct Experts {
  std::int64_t count;
  ExpertFormat format;
  ExpertWeights weights;
};

// The strides of matrices whose rows are contiguous and all start on 16 bytes.
inline std::optional<Strides> aligned_strides(const Matrices& matrices, DType dtype) {
  const auto aligned = [&](Axis axis) { return axis.size == 1 || axis.stride * size_bytes(dtype) % 16 == 0; };
  return aligned(matrices.rows) && aligned(matrices.batch) ? row_major(matrices) : std::nullopt;
}

// An (n, k) weight for each expert, to meet `x`. `scale` and `bias` may be None, and `packing` "none". Empty
// if the kernels cannot read them as they lie.
inline std::optional<Experts> read_experts(const TensorView& x, std::int64_t n, std::int64_t k,
                                           nanobind::handle weights, nanobind::handle scale,
                                           nanobind::handle bias, std::string_view packing) {
  const auto stored = try_view(weights);
  if (!stored || stored->device != x.device || stored->shape.size() != 3 || stored->shape[0] == 0)
    return std::nullopt;
  Experts experts{
      stored->shape[0], {.fp8 = !scale.is_none(), .packing = parse_packing(packing)}, {stored->data}};
  ExpertFormat& format = experts.format;
  if (is_packed(format.packing)) {
    if (format.fp8 || !holds_packed(*stored, format.packing, n, k)) return std::nullopt;
  } else {
    if (stored->shape[1] != n || stored->shape[2] != k || !starts_aligned(*stored)) return std::nullopt;
    if (!stored->dtype || stored->dtype != (format.fp8 ? DType::e4m3 : x.dtype)) return std::nullopt;
    const Matrices matrices = *as_matrices(stored->shape, stored->strides, 1);
    auto strides = aligned_strides(matrices, *stored->dtype);
    format.transposed = !strides && !format.fp8;
    if (format.transposed) strides = aligned_strides(matrices.transposed(), *stored->dtype);
    if (!strides) return std::nullopt;
    format.strides = *strides;
  }
  if (format.fp8) {
    const auto scales = try_view(scale);
    if (!scales || scales->device != x.device || scales->dtype != DType::fp32) return std::nullopt;
    const auto found = read_expert_scales(experts.count, n, k, *scales);
    if (!found) return std::nullopt;
    format.scaling = found->scaling;
    experts.weights.scales = found->b;
  }
  if (!bias.is_none()) {
    const auto values = try_view(bias);
    if (!is_matrix(values, x, experts.count, n) || values->dtype != x.dtype || !starts_aligned(*values))
      return std::nullopt;
    format.bias = true;
    experts.weights.bias = values->data;
  }
  return experts;
}

}  // namespace warpwright::python
