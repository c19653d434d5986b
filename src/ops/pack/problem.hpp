// Sizes and checks for the public packing types. Needs no GPU.
#pragma once

#include "ops/checks.hpp"
#include "ops/packing.hpp"
#include "warpwright/pack.hpp"

namespace warpwright::pack {

constexpr i64 kMostBlocks = 65535;  // along a grid's second and third axes

constexpr PackedLayout layout_of(const PackProblem& problem) { return {packed_format(problem.packing)}; }

// How many of a row's weights share a published scale.
constexpr i64 group_of(const PackProblem& problem) {
  if (problem.packing.format == PackedFormat::mxfp4) return layout_of(problem).format.scale.depth;
  return problem.packing.group == 0 ? greater<i64>(problem.k, 1) : problem.packing.group;
}

constexpr i64 weight_count(const PackProblem& problem) { return problem.batch * problem.n * problem.k; }
constexpr i64 scale_count(const PackProblem& problem) { return weight_count(problem) / group_of(problem); }
constexpr i64 packed_bytes(const PackProblem& problem) {
  return problem.batch * layout_of(problem).matrix_bytes(problem.n, problem.k);
}

// Each throws std::invalid_argument, naming the values.
inline void validate(const PackProblem& problem) {
  if (!is_packed(problem.packing)) throw std::invalid_argument("packing needs a format: int4 or mxfp4");
  warpwright::validate(problem.packing);
  ops::require_within("n", problem.n, 0, kMostBlocks * kStripRows);
  ops::require_within("k", problem.k, 0, i64{1} << 24);
  ops::require_within("the number of matrices", problem.batch, 0, kMostBlocks);
  if (problem.k % 2 != 0) throw std::invalid_argument(fmt::format("k is {}, which is odd", problem.k));
  if (problem.k % group_of(problem) != 0) {
    throw std::invalid_argument(
        fmt::format("k is {}, not a multiple of the group of {}", problem.k, group_of(problem)));
  }
}

template <class Data>
void validate(const PackProblem& problem, const FourBitArrays<Data>& arrays, const void* packed) {
  if (arrays.zeros != nullptr && !layout_of(problem).has_zeros())
    throw std::invalid_argument("mxfp4 has no zero points");
  if (weight_count(problem) == 0) return;
  ops::require_aligned("codes", arrays.codes, 1);
  ops::require_aligned("scales", arrays.scales, 1);
  ops::require_aligned("packed", packed, 16);
}

inline void validate_widening(const PackProblem& problem, i64 first_row, i64 rows, DType dtype) {
  ops::require_16_bits("widening", dtype);
  ops::require_within("first_row", first_row, 0, problem.n);
  ops::require_within("rows", rows, 0, problem.n - first_row);
  if (first_row % kStripRows != 0)
    throw std::invalid_argument(fmt::format("first_row is {}, not a multiple of {}", first_row, kStripRows));
}

}  // namespace warpwright::pack
