// Reads the `packing` and `data` of a `warpwright._packed.Packed`.
#pragma once

#include <fmt/format.h>

#include <charconv>
#include <stdexcept>
#include <string_view>

#include "ops/packing.hpp"
#include "tensor.hpp"

namespace warpwright::python {

// The inverse of `describe`: "none", "mxfp4", or for example "int4/128/bf16". Throws std::invalid_argument.
inline Packing parse_packing(std::string_view text) {
  const std::size_t first = text.find('/');
  const std::size_t last = text.rfind('/');
  Packing packing{parse_packed_format(text.substr(0, first))};
  if (packing.format != PackedFormat::int4 && first == std::string_view::npos) return packing;
  if (packing.format != PackedFormat::int4 || first == last ||
      std::from_chars(&text[first] + 1, &text[last], packing.group).ptr != &text[last]) {
    throw std::invalid_argument(
        fmt::format("unknown packing '{}'; use mxfp4, or the like of int4/128/bf16", text));
  }
  packing.scale_dtype = parse_dtype(text.substr(last + 1));
  validate(packing);
  return packing;
}

// Whether the tensor is a run of packed (n, k) matrices, as the kernels read them. Its leading axes count
// them.
inline bool holds_packed(const TensorView& data, const Packing& packing, std::int64_t n, std::int64_t k) {
  const std::size_t rank = data.shape.size();
  if (!data.is_uint8 || rank < 2 || n < 0 || reinterpret_cast<std::uintptr_t>(data.data) % 16 != 0)
    return false;
  if (data.shape[rank - 2] != ceil_div<i64>(n, kStripRows)) return false;
  if (data.shape[rank - 1] != PackedLayout{packed_format(packing)}.strip_bytes(k)) return false;
  std::int64_t step = 1;
  bool contiguous = true;
  for (std::size_t axis = rank; axis-- > 0; step *= data.shape[axis])
    contiguous = contiguous && (data.shape[axis] == 1 || data.strides[axis] == step);
  return contiguous || step == 0;
}

}  // namespace warpwright::python
