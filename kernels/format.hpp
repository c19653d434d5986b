// How an operand of a product is stored: its elements, and which of them share a scale. Shared with the host.
#pragma once

#include "kernels/ptx/types.hpp"

namespace warpwright {

constexpr int kWholeAxis = -1;
constexpr int kScaleBlock = 128;

// One scale covers `rows` of M or N by `depth` of K. Both are 0 if there are no scales.
struct ScaleFormat {
  Element element = Element::fp32;
  int rows = 0, depth = 0;

  bool operator==(const ScaleFormat&) const = default;
};

constexpr ScaleFormat kTensorScale{.rows = kWholeAxis, .depth = kWholeAxis};
constexpr ScaleFormat kRowScales{.rows = 1, .depth = kWholeAxis};
constexpr ScaleFormat kRowBlockScales{.rows = 1, .depth = kScaleBlock};
constexpr ScaleFormat kSquareBlockScales{.rows = kScaleBlock, .depth = kScaleBlock};

struct OperandFormat {
  Element element = Element::bf16;
  ScaleFormat scale;

  [[nodiscard]] WW_SHARED bool fp8() const { return element == Element::e4m3 || element == Element::e5m2; }
  // The scales lie among the codes: see packing.hpp.
  [[nodiscard]] WW_SHARED bool packed() const { return bits(element) == 4; }
  [[nodiscard]] WW_SHARED bool scaled() const { return scale.depth != 0; }
  // The scales change along K, so they cannot wait until the accumulators are complete.
  [[nodiscard]] WW_SHARED bool block_scaled() const { return scale.depth > 0; }

  bool operator==(const OperandFormat&) const = default;
};

// Of so many elements side by side, without their scales.
WW_SHARED i64 row_bytes(OperandFormat format, i64 elements) { return elements * bits(format.element) / 8; }

}  // namespace warpwright
