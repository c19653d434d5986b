// Sizes and checks of a product.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "ops/operand.hpp"
#include "ops/packing.hpp"

namespace warpwright {

constexpr bool a_transposed(Layout layout) { return layout == Layout::tn || layout == Layout::tt; }
constexpr bool b_transposed(Layout layout) { return layout == Layout::nt || layout == Layout::tt; }
constexpr Layout layout_of(bool a_is_transposed, bool b_is_transposed) {
  if (a_is_transposed) return b_is_transposed ? Layout::tt : Layout::tn;
  return b_is_transposed ? Layout::nt : Layout::nn;
}

Storage storage_a(const GemmProblem& problem);
Storage storage_b(const GemmProblem& problem);  // as if its parts were concatenated, or its experts a batch
Storage storage_c(const GemmProblem& problem);
Storage storage_d(const GemmProblem& problem);

constexpr DType b_type(const GemmProblem& problem) { return problem.b_dtype.value_or(problem.dtype); }

// What dtype, b_dtype, scaling and packing mean. Other code reads those members only to check, name or store
// them.
constexpr OperandFormat input_format(DType dtype, Scaling scaling, ScaleFormat of_blocks) {
  const Element element = element_of(dtype);
  if (bits(element) > 8) return {element};
  if (scaling == Scaling::block) return {element, of_blocks};
  return {element, scaling == Scaling::row ? kRowScales : kTensorScale};
}
constexpr OperandFormat a_format(const GemmProblem& problem) {
  return input_format(problem.dtype, problem.scaling, kRowBlockScales);
}
constexpr OperandFormat b_format(const GemmProblem& problem) {
  if (is_packed(problem.packing)) return packed_format(problem.packing);
  return input_format(b_type(problem), problem.scaling, kSquareBlockScales);
}
constexpr bool is_scaled(const GemmProblem& problem) { return a_format(problem).scaled(); }
// B is narrower than A, and is widened on its way to the tensor cores.
constexpr bool is_widened(const GemmProblem& problem) {
  return b_format(problem).scaled() && !is_scaled(problem);
}
// Up to here FP8 weights are widened, which spares the launch that would cast A.
constexpr std::int64_t kMostUncastRows = 64;
// In a captured step that launch is cheap. Past 16 rows, widening a large weight loses more time.
constexpr bool is_worth_a_cast(const GemmProblem& problem) {
  return problem.m > kMostUncastRows || (problem.m > 16 && problem.n * problem.k >= std::int64_t{1} << 26);
}
// The launch is given scales for B.
constexpr bool has_b_scales(const GemmProblem& problem) { return size_bytes(b_type(problem)) == 1; }

// How many `ends` a launch reads.
constexpr std::int64_t expert_count(const GemmProblem& problem) {
  return problem.grouped_k ? problem.batch : problem.experts;
}

// Whether the product is one of training or of a long prompt, which keep the card at its power limit. These
// are judged by their time under a sustained load. Only 16-bit tiles differ enough in energy to matter.
bool is_sustained(const GemmProblem& problem);

ScaleLayout usual_a_scales(const GemmProblem& problem);
ScaleLayout usual_b_scales(const GemmProblem& problem);

bool can_fold_norm(const GemmProblem& problem);

// A layer's product as `generate` calls it: with few rows its weights load early, and a norm that comes
// before it is folded in if it can be.
GemmProblem as_generate_calls(GemmProblem problem, bool after_norm, const PlanOptions& options);

DType output_type(const GemmProblem& problem);
std::int64_t output_columns(const GemmProblem& problem);
int part_count(const GemmProblem& problem);  // 1 for an undivided B
std::int64_t part_width(const GemmProblem& problem, int part);
double flops(const GemmProblem& problem);
// From the start of B to one of its stored rows: if B is packed, to the strip that holds it.
std::int64_t b_row_offset(const GemmProblem& problem, std::int64_t row);
// Of one matrix of B, with any scales that lie in it.
double b_matrix_bytes(const GemmProblem& problem);
// Each operand moved once, and one expert at most for each row.
double least_bytes(const GemmProblem& problem);

// Throws std::invalid_argument, naming the values, unless the sizes and strides describe a product.
void validate(const GemmProblem& problem);
void validate(const PlanOptions& options);

// A valid product that neither our kernels nor cuBLASLt can run, on any GPU: why, and what to change.
std::optional<std::string> why_no_tensor_core_takes(const GemmProblem& problem);

// The one spelling of a problem: defaults, packed strides and strides that cannot matter are unset.
GemmProblem canonical(GemmProblem problem);

// For example "512x4096x4096 nt bf16 bias". Distinct canonical problems get distinct descriptions.
std::string describe(const GemmProblem& problem);

}  // namespace warpwright
