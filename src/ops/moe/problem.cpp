#include "ops/moe/problem.hpp"

#include "ops/checks.hpp"
#include "ops/packing.hpp"

namespace warpwright::moe {
namespace {

// These keep the kernels' indices within 32 bits.
constexpr std::int64_t kMostPairs = std::int64_t{1} << 30;
constexpr std::int64_t kMostWidth = std::int64_t{1} << 24;
constexpr std::int64_t kMostElements = std::int64_t{1} << 37;

void validate_width(std::string_view what, std::int64_t width, std::int64_t pairs) {
  ops::require_within(what, width, kVector, kMostWidth);
  if (width % kVector != 0)
    throw std::invalid_argument(fmt::format("{} is {}, not a multiple of {}", what, width, kVector));
  ops::require_within(fmt::format("tokens x top x {}", what), pairs * width, 0, kMostElements);
}

Storage storage_of(const GemmProblem& product) {
  const bool transposed = product.layout == Layout::nn;
  return resolve_strides(transposed ? product.k : product.n, transposed ? product.n : product.k,
                         product.experts, product.b);
}

void validate_weight(std::string_view what, const ExpertFormat& format, const GemmProblem& product) {
  const bool packed = is_packed(format.packing);
  warpwright::validate(format.packing);
  if (packed && (format.fp8 || format.strides != Strides{}))
    throw std::invalid_argument(fmt::format("{} is packed, so it is not FP8 and has no strides", what));
  if (format.transposed && (packed || format.fp8))
    throw std::invalid_argument(fmt::format("{} is transposed, which only 16-bit weights may be", what));
  if (packed) return;
  const Storage stored = storage_of(product);
  const int unit = format.fp8 ? 16 : kVector;
  if (stored.row_stride % unit != 0 || stored.batch_stride % unit != 0) {
    throw std::invalid_argument(
        fmt::format("{} has rows {} elements apart and experts {} apart, and both must be multiples of {}",
                    what, stored.row_stride, stored.batch_stride, unit));
  }
}

std::string describe_weight(const ExpertFormat& format) {
  std::string text = is_packed(format.packing) ? warpwright::describe(format.packing) : "plain";
  if (format.fp8) text = fmt::format("e4m3/{}", name(format.scaling));
  return text + (format.transposed ? "/transposed" : "") + (format.bias ? "+bias" : "");
}

}  // namespace

void validate_routing(const MoeProblem& problem) {
  ops::require_16_bits("a block of experts", problem.dtype);
  ops::require_within("experts", problem.experts, 1, kMostExperts);
  ops::require_within("top", problem.top, 1, kMostPairs);
  ops::require_within("tokens", problem.tokens, 0, kMostPairs / problem.top);
  validate_width("hidden", problem.hidden, problem.tokens * problem.top);
}

void validate(const MoeProblem& problem) {
  validate_routing(problem);
  validate_width("inner", problem.inner, problem.tokens * problem.top);
  if (!is_gated(problem.activation)) {
    throw std::invalid_argument(
        fmt::format("experts take swiglu, geglu or clamped_swiglu, not {}", name(problem.activation)));
  }
  if (size_bytes(problem.share_dtype) != 2 && problem.share_dtype != DType::fp32) {
    throw std::invalid_argument(
        fmt::format("shares are bf16, fp16 or fp32, not {}", name(problem.share_dtype)));
  }
  const auto [gate_up, down] = products(problem);
  validate_weight("gate_up", problem.gate_up, gate_up);
  validate_weight("down", problem.down, down);
}

GemmProblem expert_product(std::int64_t rows, std::int64_t n, std::int64_t k, std::int64_t experts,
                           DType dtype, const ExpertFormat& format) {
  return {.m = rows,
          .n = n,
          .k = k,
          .dtype = dtype,
          .b_dtype = format.fp8 ? std::optional(DType::e4m3) : std::nullopt,
          .layout = format.transposed ? Layout::nn : Layout::nt,
          .bias = format.bias,
          .scaling = format.fp8 ? format.scaling : Scaling::tensor,
          .experts = experts,
          .b = format.strides,
          .packing = format.packing};
}

Products products(const MoeProblem& problem) {
  const auto product = [&](std::int64_t n, std::int64_t k, const ExpertFormat& format) {
    return expert_product(problem.tokens * problem.top, n, k, problem.experts, problem.dtype, format);
  };
  Products both{product(2 * problem.inner, problem.hidden, problem.gate_up),
                product(problem.hidden, problem.inner, problem.down)};
  // A tile pairs a run of stored rows of gates with one of up weights.
  const bool splits_strip = is_packed(problem.gate_up.packing) && problem.inner % kStripRows != 0;
  if (!problem.interleaved && !problem.gate_up.transposed && !splits_strip)
    both.gate_up.activation = problem.activation;
  // The first product lets no kernel start until the sort, and all before it, have ended.
  both.down.constant_b = true;
  return both;
}

MatrixBytes matrix_bytes(const GemmProblem& product) {
  if (is_packed(product.packing)) {
    const i64 bytes = PackedLayout{packed_format(product.packing)}.matrix_bytes(product.n, product.k);
    return {bytes, bytes};
  }
  Storage stored = storage_of(product);
  stored.batch = 1;
  const int element = size_bytes(product.b_dtype.value_or(product.dtype));
  return {stored.batch_stride * element, stored.extent() * element};
}

gemm::Nonlinearity nonlinearity_of(Activation gated) {
  if (gated == Activation::swiglu) return gemm::Nonlinearity::silu;
  return gated == Activation::geglu ? gemm::Nonlinearity::gelu_tanh : gemm::Nonlinearity::clamped_silu;
}

CombineParams combine_params(const MoeProblem& problem, const MoeArguments& arguments, const void* rows,
                             const int* places) {
  return {rows,
          places,
          arguments.y,
          static_cast<int>(problem.tokens),
          static_cast<int>(problem.top),
          static_cast<int>(problem.hidden),
          element_of(problem.share_dtype),
          arguments.shares,
          arguments.addend,
          arguments.shared,
          arguments.shared_logits,
          arguments.shared_logit_stride,
          true};  // as for the second product's weights
}

std::string describe(const MoeProblem& problem) {
  return fmt::format("moe {}x{}x{} top {} of {} {} {} {} {}{}", problem.tokens, problem.hidden, problem.inner,
                     problem.top, problem.experts, name(problem.dtype), describe_weight(problem.gate_up),
                     describe_weight(problem.down), name(problem.activation),
                     problem.interleaved ? " interleaved" : "");
}

}  // namespace warpwright::moe
