#include "apps/workload/models/vllm_calls.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "apps/workload/io/text.hpp"
#include "apps/workload/models/expert_calls.hpp"
#include "apps/workload/models/narrow.hpp"
#include "ops/gemm/problem.hpp"
#include "ops/moe/problem.hpp"
#include "ops/packing.hpp"

namespace warpwright {
namespace {

// Those whose MLP `_vllm/gates.py` names.
constexpr std::string_view kFamiliesWithFusedGates =
    "llama mistral qwen2 qwen3 qwen2_moe qwen3_moe gemma gemma2 gemma3 gemma3_text deepseek_v2 deepseek_v3 "
    "glm4_moe";
constexpr std::int64_t kVocabularyPadding = 64;
constexpr std::int64_t kMxfp4InnerPadding = 64;

// vLLM gives int4 scales the activations' type. False for FP8 that the plug-in leaves to it.
bool load_as_vllm(ExpertFormat& format, const Linear& linear, DType dtype) {
  if (format.packing.format == PackedFormat::int4) format.packing.scale_dtype = dtype;
  if (!format.fp8) return true;
  const NarrowWeight weight = linear.narrow.value_or(NarrowWeight{});
  format.scaling = weight.scaling;
  return dtype == DType::bf16 && weight.casts && !weight.clamps;
}

Activation fused_gate(const Model& model, const Linear& linear, const ExpertFormat& format, std::int64_t n) {
  const bool has_blocks = format.fp8 && format.scaling == Scaling::block;
  const std::int64_t row_unit = has_blocks ? kScaleBlock : linear.narrow ? kStripRows : 8;
  const bool is_known = std::ranges::count(split(kFamiliesWithFusedGates, ' '), model.family) > 0;
  if (!is_known || linear.bias || n / 2 % row_unit != 0) return Activation::none;
  return linear.narrow && !linear.swiglu ? Activation::none : linear.gating();
}

std::optional<GemmProblem> dense_product(const Model& model, const Linear& linear, std::int64_t tokens,
                                         DType dtype, std::int64_t tp) {
  const bool is_head = linear.role == Linear::Role::head;
  GemmProblem problem{.m = tokens,
                      .n = is_head ? round_up(linear.n(), kVocabularyPadding) / tp : linear.n(tp),
                      .k = linear.k(tp),
                      .dtype = dtype,
                      .bias = linear.bias};
  if (linear.batch(tp) != 1 || problem.n % 8 != 0 || problem.k % 8 != 0) return std::nullopt;
  if (linear.quantization && !linear.narrow) return std::nullopt;
  auto format = linear.narrow ? served_format(*linear.narrow, problem.k) : ExpertFormat{};
  if (!format || !load_as_vllm(*format, linear, dtype)) return std::nullopt;
  problem.activation = fused_gate(model, linear, *format, problem.n);
  if (problem.activation != Activation::none) problem.parts = {problem.n / 2, problem.n / 2};
  return as_generate_calls(narrow_product(problem, *format, is_worth_a_cast(problem)), false, {});
}

std::optional<GemmProblem> expert_product(const Model& model, const Layer& layer, const Linear& linear,
                                          std::int64_t tokens, DType dtype, const ShapeOptions& options) {
  auto block = expert_block(model, layer, tokens, options);
  if (!block || options.ep != 1) return std::nullopt;
  block->dtype = dtype;
  for (ExpertFormat* format : {&block->gate_up, &block->down}) {
    if (!load_as_vllm(*format, linear, dtype)) return std::nullopt;
    format->transposed = false;
  }
  if (block->down.fp8 && tokens * block->top > block->experts) return std::nullopt;
  const auto [gate_up, down] = moe::products(*block);
  return linear.name == "expert_down" ? down : gate_up;
}

// vLLM widens a rank's share of MXFP4 experts.
Layer with_padded_experts(Layer layer, std::int64_t tp) {
  for (Linear& linear : layer.linears) {
    const bool is_mxfp4 = linear.narrow && linear.narrow->packing.format == PackedFormat::mxfp4;
    if (linear.name == "expert_down" && is_mxfp4) linear.input = {round_up(linear.k(tp), kMxfp4InnerPadding)};
  }
  return layer;
}

}  // namespace

std::vector<std::int64_t> vllm_token_counts() {
  std::vector<std::int64_t> counts{1, 2, 4};
  for (std::int64_t count = 8; count <= 512; count += count < 256 ? 8 : 16) counts.push_back(count);
  counts.push_back(4096);
  return counts;
}

std::vector<AcceleratedCall> vllm_calls(const Model& model, const Layer* layer, const Linear& linear,
                                        const ShapeOptions& options) {
  const DType dtype = options.dtype.value_or(model.dtype);
  if (size_bytes(dtype) != 2) return {};
  std::vector<AcceleratedCall> calls;
  for (const std::int64_t tokens : options.vllm_tokens) {
    auto problem =
        linear.role == Linear::Role::expert
            ? expert_product(model, with_padded_experts(*layer, options.tp), linear, tokens, dtype, options)
            : dense_product(model, linear, tokens, dtype, options.tp);
    if (!problem) continue;
    const auto add = [&] { calls.push_back({linear.name + " (vLLM)", *problem, true}); };
    add();
    // Where the ranks' results are summed, the first alone adds the bias.
    if (problem->experts == 0 && problem->k != linear.k() && std::exchange(problem->bias, false)) add();
  }
  return calls;
}

}  // namespace warpwright
