// What a `Packing` means, for the operations that read or write packed weights.
#pragma once

#include <fmt/format.h>

#include <cmath>
#include <cstring>
#include <stdexcept>
#include <string>

#include "base/stored_numbers.hpp"
#include "kernels/packing.hpp"
#include "ops/operand.hpp"

namespace warpwright {

constexpr bool is_packed(const Packing& packing) { return packing.format != PackedFormat::none; }

// One spelling for all that share a packed layout. Wider groups are packed as groups of 128.
constexpr Packing canonical(const Packing& packing) {
  if (packing.format != PackedFormat::int4) return {packing.format};
  return {packing.format, packing.group == 32 || packing.group == 64 ? packing.group : 128,
          packing.scale_dtype};
}

constexpr OperandFormat packed_format(const Packing& packing) {
  if (packing.format == PackedFormat::mxfp4) return {Element::e2m1, {Element::e8m0, 1, 32}};
  return {Element::int4, {element_of(packing.scale_dtype), 1, static_cast<int>(canonical(packing).group)}};
}

inline void validate(const Packing& packing) {
  if (packing.format != PackedFormat::int4) return;
  if (packing.group != 32 && packing.group != 64 && (packing.group < 0 || packing.group % 128 != 0)) {
    throw std::invalid_argument(fmt::format(
        "int4 takes groups of 32, 64, a multiple of 128, or 0 for a whole row, not {}", packing.group));
  }
  if (size_bytes(packing.scale_dtype) != 2) {
    throw std::invalid_argument(
        fmt::format("int4 takes bf16 or fp16 scales, not {}", name(packing.scale_dtype)));
  }
}

// For example "int4/128/bf16".
inline std::string describe(const Packing& packing) {
  if (packing.format != PackedFormat::int4) return std::string(name(packing.format));
  return fmt::format("int4/{}/{}", packing.group, name(packing.scale_dtype));
}

// One weight of a packed matrix in host memory, which is `depth` deep.
inline double packed_value(const Packing& packing, const void* matrix, i64 row, i64 k, i64 depth) {
  const PackedLayout layout{packed_format(packing)};
  const u8* chunk = static_cast<const u8*>(matrix) + layout.chunk_at(row, k, depth);
  const auto in_strip = static_cast<int>(row % kStripRows);
  const auto in_chunk = static_cast<int>(k % layout.chunk_depth());
  u32 word = 0;
  std::memcpy(&word, chunk + PackedLayout::word_at(in_strip, in_chunk), sizeof word);
  const auto code = static_cast<int>(layout.code_in(word, in_strip, in_chunk));
  const u8* scale = chunk + layout.scale_at(in_strip, in_chunk);
  if (!layout.has_zeros()) {
    constexpr std::array<double, 8> kLevels{0, 0.5, 1, 1.5, 2, 3, 4, 6};
    return std::ldexp(code < 8 ? kLevels.at(code) : -kLevels.at(code - 8), *scale - 127);
  }
  const int zero = chunk[layout.zeros_at(in_strip)] >> in_chunk / layout.format.scale.depth * 4 & 15;
  return (code - zero) * static_cast<double>(load_number(scale, 0, packing.scale_dtype));
}

}  // namespace warpwright
