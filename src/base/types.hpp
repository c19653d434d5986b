// The names and sizes of the public enumerations.
#pragma once

#include <string_view>

#include "warpwright/plan.hpp"
#include "warpwright/problem.hpp"

namespace warpwright {

std::string_view name(DType dtype);
std::string_view name(Layout layout);
std::string_view name(Activation activation);
std::string_view name(Scaling scaling);
std::string_view name(PackedFormat format);
std::string_view name(Backend backend);

// Each throws std::invalid_argument, listing the names that exist.
DType parse_dtype(std::string_view text);
Layout parse_layout(std::string_view text);
Activation parse_activation(std::string_view text);
Scaling parse_scaling(std::string_view text);
PackedFormat parse_packed_format(std::string_view text);
Backend parse_backend(std::string_view text);

constexpr int size_bytes(DType dtype) {
  if (dtype == DType::fp32 || dtype == DType::tf32) return 4;
  return dtype == DType::bf16 || dtype == DType::fp16 ? 2 : 1;
}

constexpr bool is_gated(Activation activation) {
  return activation == Activation::swiglu || activation == Activation::geglu ||
         activation == Activation::clamped_swiglu;
}

constexpr bool is_fp8(DType dtype) { return dtype == DType::e4m3 || dtype == DType::e5m2; }

}  // namespace warpwright
