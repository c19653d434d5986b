#include "ops/gemm/problem.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <stdexcept>

#include "kernels/gemm/spec.hpp"

namespace warpwright {
namespace {

// cuBLASLt and TMA both index a dimension with 32 signed bits.
constexpr std::int64_t kMaxSize = (std::int64_t{1} << 31) - 1;
constexpr std::int64_t kMaxInt8Depth = kMaxSize / 128 / 128;
constexpr double kMaxElements = 0x1p56;

void validate_strides(char operand, const Strides& strides) {
  if (strides.row.value_or(0) < 0 || strides.row.value_or(0) > kMaxSize || strides.batch.value_or(0) < 0) {
    throw std::invalid_argument(fmt::format(
        "{} has row stride {} and batch stride {}; neither may be negative, nor the first over {}", operand,
        strides.row.value_or(0), strides.batch.value_or(0), kMaxSize));
  }
}

void validate_storage(char operand, const Storage& stored) {
  if (stored.rows > 1 && stored.row_stride < stored.columns) {
    throw std::invalid_argument(fmt::format("{} has stored rows of {} elements but a row stride of only {}",
                                            operand, stored.columns, stored.row_stride));
  }
  if (static_cast<double>(stored.batch) * static_cast<double>(stored.batch_stride) > kMaxElements) {
    throw std::invalid_argument(
        fmt::format("{} spans {} matrices {} elements apart, more than can be addressed", operand,
                    stored.batch, stored.batch_stride));
  }
}

void validate_parts(const GemmProblem& problem) {
  const auto& parts = problem.parts;
  if (parts == std::array<std::int64_t, 3>{}) return;
  const bool in_range = std::ranges::all_of(parts, [&](auto part) { return part >= 0 && part <= problem.n; });
  if (!in_range || parts[0] == 0 || parts[1] == 0 || std::reduce(parts.begin(), parts.end()) != problem.n) {
    throw std::invalid_argument(
        fmt::format("B's parts ({}) must be two or three widths that add up to n = {}",
                    fmt::join(parts, ", "), problem.n));
  }
  if (!b_transposed(problem.layout) || problem.batch != 1) {
    throw std::invalid_argument(
        fmt::format("a B in parts needs layout nt or tt and a batch of 1, not {} and {}",
                    name(problem.layout), problem.batch));
  }
  if (is_gated(problem.activation) && (parts[0] != parts[1] || parts[2] != 0)) {
    throw std::invalid_argument(fmt::format("{} needs a gate and an up part of one width, not {}",
                                            name(problem.activation), fmt::join(parts, ", ")));
  }
}

void validate_types(const GemmProblem& problem) {
  const DType output = output_type(problem);
  const bool widens = size_bytes(problem.dtype) == 2 && b_type(problem) == DType::e4m3;
  if (b_type(problem) != problem.dtype && !widens && !(is_fp8(problem.dtype) && is_fp8(b_type(problem)))) {
    throw std::invalid_argument(
        fmt::format("A is {} and B is {}, but only e4m3 and e5m2 can be mixed, or a 16-bit A with an e4m3 B",
                    name(problem.dtype), name(b_type(problem))));
  }
  if (is_scaled(problem) && size_bytes(output) == 1) {
    throw std::invalid_argument(
        fmt::format("{} inputs give bf16, fp16 or fp32 output, not {}", name(problem.dtype), name(output)));
  }
  if (!is_scaled(problem) && output != problem.dtype && output != DType::fp32) {
    throw std::invalid_argument(
        fmt::format("{0} inputs give {0} or fp32 output, not {1}", name(problem.dtype), name(output)));
  }
  if (!has_b_scales(problem) && problem.scaling != Scaling::tensor) {
    throw std::invalid_argument(
        fmt::format("{} scales need 8-bit inputs, not {}", name(problem.scaling), name(problem.dtype)));
  }
  if (problem.fast_accumulation && (!a_format(problem).fp8() || a_format(problem).block_scaled())) {
    throw std::invalid_argument("fast accumulation needs FP8 inputs with tensor or row scales");
  }
}

void validate_experts(const GemmProblem& problem) {
  if (problem.experts < 0 || problem.experts > kMaxSize) {
    throw std::invalid_argument(fmt::format("experts is {}, not from 0 to {}", problem.experts, kMaxSize));
  }
  if (problem.experts > 0 &&
      (a_transposed(problem.layout) || problem.batch != 1 || problem.addend || part_count(problem) > 1)) {
    throw std::invalid_argument(fmt::format(
        "experts need layout nt or nn, a batch of 1, and no addend or parts, unlike {}", describe(problem)));
  }
  if (problem.grouped_k &&
      (problem.layout != Layout::tn || size_bytes(b_type(problem)) != 2 || is_gated(problem.activation))) {
    throw std::invalid_argument(
        fmt::format("a grouped K needs layout tn, 16 bits and no gate, unlike {}", describe(problem)));
  }
}

void validate_packing(const GemmProblem& problem) {
  if (!is_packed(problem.packing)) return;
  validate(problem.packing);
  if (size_bytes(problem.dtype) != 2 || b_type(problem) != problem.dtype || problem.b != Strides{}) {
    throw std::invalid_argument(fmt::format(
        "a packed B needs a 16-bit A, and has no type or strides of its own, unlike {}", describe(problem)));
  }
  if (is_gated(problem.activation) && part_count(problem) == 1 && problem.n / 2 % kStripRows != 0) {
    throw std::invalid_argument(fmt::format("{} of one packed B needs n to be a multiple of {}, not {}",
                                            name(problem.activation), 2 * kStripRows, problem.n));
  }
}

void validate_norm(const GemmProblem& problem) {
  if (problem.norm && !can_fold_norm(problem)) {
    throw std::invalid_argument(
        fmt::format("a folded norm needs 16 bits, layout nt, a batch of 1, no experts, and a k that is a "
                    "multiple of 8 up to 8192 for one "
                    "row, 4096 for two or 2048 for up to four, unlike {}",
                    describe(problem)));
  }
}

// The products of a decode step, for which such kernels ship.
bool gains_by_early_loads(const GemmProblem& problem) {
  constexpr std::int64_t kMostRows = 64;
  if (size_bytes(problem.dtype) != 2 || output_type(problem) != problem.dtype || problem.layout != Layout::nt)
    return false;
  if (problem.experts > 0) return problem.m <= 4 * kMostRows && problem.activation == Activation::none;
  return problem.m <= kMostRows && (problem.activation == Activation::none || is_gated(problem.activation));
}

Strides canonical_strides(const Storage& stored) {
  Strides strides;
  if (stored.rows > 1 && stored.row_stride != stored.columns) strides.row = stored.row_stride;
  const std::int64_t packed = stored.rows * strides.row.value_or(stored.columns);
  if (stored.batch > 1 && stored.batch_stride != packed) strides.batch = stored.batch_stride;
  return strides;
}

std::string describe_strides(char operand, const Strides& strides) {
  std::string text;
  if (strides.row) text += fmt::format(" ld{}={}", operand, *strides.row);
  if (strides.batch) text += fmt::format(" batch_stride_{}={}", operand, *strides.batch);
  return text;
}

}  // namespace

Storage storage_a(const GemmProblem& problem) {
  if (problem.grouped_k) return resolve_strides(problem.k, problem.m, 1, {problem.a.row, 0});
  return a_transposed(problem.layout) ? resolve_strides(problem.k, problem.m, problem.batch, problem.a)
                                      : resolve_strides(problem.m, problem.k, problem.batch, problem.a);
}

Storage storage_b(const GemmProblem& problem) {
  if (problem.grouped_k) return resolve_strides(problem.k, problem.n, 1, {problem.b.row, 0});
  const std::int64_t matrices = problem.experts > 0 ? problem.experts : problem.batch;
  return b_transposed(problem.layout) ? resolve_strides(problem.n, problem.k, matrices, problem.b)
                                      : resolve_strides(problem.k, problem.n, matrices, problem.b);
}

Storage storage_c(const GemmProblem& problem) {
  return resolve_strides(problem.m, output_columns(problem), problem.batch, problem.c);
}

Storage storage_d(const GemmProblem& problem) {
  return resolve_strides(problem.m, output_columns(problem), problem.batch, problem.d);
}

ScaleLayout usual_a_scales(const GemmProblem& problem) {
  return scale_layout(a_format(problem), storage_a(problem));
}
ScaleLayout usual_b_scales(const GemmProblem& problem) {
  return scale_layout(b_format(problem), storage_b(problem));
}

bool can_fold_norm(const GemmProblem& problem) {
  return problem.m <= gemm::kMostNormRows &&
         gemm::norm_rows(static_cast<int>(problem.m)) * problem.k <= gemm::kMostNormElements &&
         problem.k % 8 == 0 && size_bytes(problem.dtype) == 2 && problem.layout == Layout::nt &&
         problem.batch == 1 && problem.experts == 0;
}

bool is_sustained(const GemmProblem& problem) {
  return std::min(problem.m, problem.n) > 1024 && flops(problem) >= 0x1p35 && expert_count(problem) == 0 &&
         !is_scaled(problem) && !is_widened(problem);
}

GemmProblem as_generate_calls(GemmProblem problem, bool after_norm, const PlanOptions& options) {
  // Narrower layers wait for launches and not for memory, and the next ones move in while a norm kernel runs.
  constexpr std::int64_t kWidestUnfolded = 1024;
  problem.constant_b = true;
  // The folded norm sums in another order than the kernel that more rows get. None ships for biased gates.
  problem.norm = after_norm && problem.k > kWidestUnfolded && can_fold_norm(problem) &&
                 !options.batch_invariant && !(is_gated(problem.activation) && problem.bias);
  return canonical(problem);
}

DType output_type(const GemmProblem& problem) {
  const DType from_input = is_scaled(problem) ? DType::bf16 : problem.dtype;
  const DType type = problem.out_dtype.value_or(from_input);
  return type == DType::tf32 ? DType::fp32 : type;
}

std::int64_t output_columns(const GemmProblem& problem) {
  return is_gated(problem.activation) ? problem.n / 2 : problem.n;
}

int part_count(const GemmProblem& problem) {
  if (problem.parts[0] == 0) return 1;
  return problem.parts[2] == 0 ? 2 : 3;
}

std::int64_t part_width(const GemmProblem& problem, int part) {
  return part_count(problem) == 1 ? problem.n : problem.parts.at(part);
}

double flops(const GemmProblem& problem) {
  const std::int64_t products = problem.grouped_k ? std::min<std::int64_t>(problem.batch, 1) : problem.batch;
  return 2.0 * static_cast<double>(products) * static_cast<double>(problem.m * problem.n) *
         static_cast<double>(problem.k);
}

std::int64_t b_row_offset(const GemmProblem& problem, std::int64_t row) {
  const OperandFormat format = b_format(problem);
  if (format.packed()) return PackedLayout{format}.chunk_at(row, 0, problem.k);
  return row * row_bytes(format, storage_b(problem).row_stride);
}

double b_matrix_bytes(const GemmProblem& problem) {
  const OperandFormat format = b_format(problem);
  if (format.packed()) return static_cast<double>(PackedLayout{format}.matrix_bytes(problem.n, problem.k));
  return static_cast<double>(problem.n * problem.k) * bits(format.element) / 8;
}

double least_bytes(const GemmProblem& problem) {
  const auto bytes = [](const Storage& stored, Element element) {
    return static_cast<double>(stored.rows * stored.columns) *
           static_cast<double>(stored.batch_stride == 0 ? 1 : stored.batch) * bits(element) / 8;
  };
  const Element output = element_of(output_type(problem));
  const double outputs =
      bytes(storage_d(problem), output) + (problem.addend ? bytes(storage_c(problem), output) : 0);
  Storage b = storage_b(problem);
  if (problem.experts > 0) b.batch = std::min(problem.experts, problem.m);
  return bytes(storage_a(problem), a_format(problem).element) + outputs +
         b_matrix_bytes(problem) * static_cast<double>(b.batch_stride == 0 ? 1 : b.batch);
}

void validate(const GemmProblem& problem) {
  const auto [least, most] = std::minmax({problem.m, problem.n, problem.k, problem.batch});
  if (least < 0 || most > kMaxSize) {
    throw std::invalid_argument(fmt::format("m = {}, n = {}, k = {} and batch = {} must each be from 0 to {}",
                                            problem.m, problem.n, problem.k, problem.batch, kMaxSize));
  }
  validate_types(problem);
  if (is_gated(problem.activation) && problem.n % 2 != 0) {
    throw std::invalid_argument(
        fmt::format("{} needs an even n (gate and up), not {}", name(problem.activation), problem.n));
  }
  validate_parts(problem);
  validate_experts(problem);
  validate_packing(problem);
  validate_norm(problem);
  validate_strides('A', problem.a);
  validate_strides('B', problem.b);
  validate_strides('C', problem.c);
  validate_strides('D', problem.d);
  validate_storage('A', storage_a(problem));
  validate_storage('B', storage_b(problem));
  if (problem.addend) validate_storage('C', storage_c(problem));
  const Storage d = storage_d(problem);
  validate_storage('D', d);
  if (d.batch > 1 && d.extent() > 0) {
    // Matrices follow one another, or their rows interleave as attention heads do.
    const bool stacked = d.batch_stride >= (d.rows - 1) * d.row_stride + d.columns;
    const bool interleaved =
        d.batch_stride >= d.columns && d.row_stride >= (d.batch - 1) * d.batch_stride + d.columns;
    if (!stacked && !interleaved) {
      throw std::invalid_argument(
          fmt::format("D's {}x{} matrices overlap with row stride {} and batch stride {}", d.rows, d.columns,
                      d.row_stride, d.batch_stride));
    }
  }
}

void validate(const PlanOptions& options) {
  if (options.sm_limit < 0)
    throw std::invalid_argument(fmt::format("sm_limit is {}, under 0", options.sm_limit));
  if (options.batch_invariant && options.backend == Backend::cublaslt) {
    throw std::invalid_argument(
        "batch_invariant needs our kernels, so it cannot go with the cublaslt backend");
  }
}

std::optional<std::string> why_no_tensor_core_takes(const GemmProblem& problem) {
  if (!b_format(problem).scaled() || flops(problem) == 0) return std::nullopt;
  if (problem.layout != Layout::nt) {
    return fmt::format(
        "8-bit and 4-bit products need A stored as {}x{} and B stored as {}x{} (layout nt), not {}",
        problem.m, problem.k, problem.n, problem.k, describe(problem));
  }
  if (is_packed(problem.packing)) return std::nullopt;
  for (const auto& [operand, stored] :
       {std::pair('A', storage_a(problem)), std::pair('B', storage_b(problem))}) {
    const int unit = operand == 'A' && is_widened(problem) ? 8 : 16;
    if ((stored.rows > 1 && stored.row_stride % unit != 0) ||
        (stored.batch > 1 && stored.batch_stride % unit != 0)) {
      return fmt::format(
          "8-bit tensor cores need rows that start on multiples of 16 bytes, unlike {}'s in {}", operand,
          describe(problem));
    }
  }
  if (const OperandFormat a = a_format(problem);
      a.element == Element::int8 && !a.block_scaled() && problem.k > kMaxInt8Depth) {
    return fmt::format("int8 sums may overflow 32 bits past k = {}, and k is {}", kMaxInt8Depth, problem.k);
  }
  return std::nullopt;
}

GemmProblem canonical(GemmProblem problem) {
  const DType output = output_type(problem);
  if (problem.b_dtype == problem.dtype) problem.b_dtype.reset();
  problem.out_dtype = output;
  if (output == output_type({.dtype = problem.dtype})) problem.out_dtype.reset();
  problem.packing = canonical(problem.packing);
  problem.constant_b = problem.constant_b && gains_by_early_loads(problem);
  problem.a = canonical_strides(storage_a(problem));
  problem.b = canonical_strides(storage_b(problem));
  problem.c = problem.addend ? canonical_strides(storage_c(problem)) : Strides{};
  problem.d = canonical_strides(storage_d(problem));
  return problem;
}

std::string describe(const GemmProblem& problem) {
  std::string text = problem.batch == 1 ? "" : fmt::format("{}x", problem.batch);
  text += fmt::format("{}x{}x{} {} {}", problem.m, problem.n, problem.k, name(problem.layout),
                      name(problem.dtype));
  if (problem.b_dtype) text += fmt::format("*{}", name(*problem.b_dtype));
  if (is_packed(problem.packing)) text += fmt::format("*{}", describe(problem.packing));
  if (problem.out_dtype) text += fmt::format("->{}", name(*problem.out_dtype));
  if (problem.scaling != Scaling::tensor) text += fmt::format(" {}-scaled", name(problem.scaling));
  if (problem.fast_accumulation) text += " fast";
  if (problem.experts > 0) text += fmt::format(" experts={}", problem.experts);
  if (problem.grouped_k) text += " grouped-K";
  if (problem.norm) text += " norm";
  if (problem.constant_b) text += " constant-B";
  if (problem.bias) text += " bias";
  if (problem.activation != Activation::none) text += fmt::format(" {}", name(problem.activation));
  if (problem.addend) text += " +C";
  if (const int parts = part_count(problem); parts > 1) {
    text += fmt::format(" parts={}", fmt::join(problem.parts.begin(), problem.parts.begin() + parts, "+"));
  }
  return text + describe_strides('a', problem.a) + describe_strides('b', problem.b) +
         describe_strides('c', problem.c) + describe_strides('d', problem.d);
}

}  // namespace warpwright
