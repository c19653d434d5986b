// Stored numbers of every type, read and written on the host in plain arithmetic.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

#include "base/types.hpp"

namespace warpwright {

struct FloatFormat {
  int fraction_bits, least_exponent;
  unsigned sign, largest;  // as bits. What follows the largest is infinite in all but e4m3
};

inline FloatFormat format_of(DType dtype) {
  if (dtype == DType::fp32) return {23, -126, 0x80000000, 0x7F7FFFFF};
  if (dtype == DType::bf16) return {7, -126, 0x8000, 0x7F7F};
  if (dtype == DType::fp16) return {10, -14, 0x8000, 0x7BFF};
  return dtype == DType::e4m3 ? FloatFormat{3, -6, 0x80, 0x7E} : FloatFormat{2, -14, 0x80, 0x7B};
}

inline float load_number(const void* data, std::int64_t index, DType dtype) {
  if (size_bytes(dtype) == 4) return static_cast<const float*>(data)[index];
  if (dtype == DType::int8) return static_cast<const std::int8_t*>(data)[index];
  const unsigned bits = is_fp8(dtype) ? static_cast<const std::uint8_t*>(data)[index]
                                      : static_cast<const std::uint16_t*>(data)[index];
  if (dtype == DType::bf16) return std::bit_cast<float>(bits << 16);
  const FloatFormat format = format_of(dtype);
  const unsigned magnitude = bits & (format.sign - 1);
  const float sign = bits == magnitude ? 1 : -1;
  if (magnitude > format.largest) {
    return magnitude == format.largest + 1 && dtype != DType::e4m3 ? sign * INFINITY : NAN;
  }
  const unsigned binade = std::max(magnitude >> format.fraction_bits, 1U) - 1;
  return sign * std::ldexp(static_cast<float>(magnitude - (binade << format.fraction_bits)),
                           static_cast<int>(binade) + format.least_exponent - format.fraction_bits);
}

// Rounds to nearest even. 8-bit types saturate, and int8 takes NaN for zero.
inline void store_number(void* data, std::int64_t index, DType dtype, float value) {
  if (size_bytes(dtype) == 4) {
    static_cast<float*>(data)[index] = value;
    return;
  }
  if (dtype == DType::int8) {
    const float whole = std::isnan(value) ? 0 : std::clamp(std::nearbyint(value), -128.0F, 127.0F);
    static_cast<std::int8_t*>(data)[index] = static_cast<std::int8_t>(whole);
    return;
  }
  const FloatFormat format = format_of(dtype);
  unsigned bits = format.sign - 1;
  if (!std::isnan(value)) {
    const float magnitude = std::min(std::abs(value), std::numeric_limits<float>::max());
    const int exponent = std::max(std::ilogb(magnitude), format.least_exponent);
    bits = static_cast<unsigned>(std::nearbyint(std::ldexp(magnitude, format.fraction_bits - exponent))) +
           ((exponent - format.least_exponent) << format.fraction_bits);
    bits = std::min(bits, format.largest + (is_fp8(dtype) ? 0 : 1)) | (std::signbit(value) ? format.sign : 0);
  }
  if (is_fp8(dtype)) {
    static_cast<std::uint8_t*>(data)[index] = bits;
  } else {
    static_cast<std::uint16_t*>(data)[index] = bits;
  }
}

}  // namespace warpwright
