#include "apps/workload/models/expert_calls.hpp"

#include <algorithm>
#include <iterator>
#include <stdexcept>
#include <utility>

#include "apps/workload/collector.hpp"
#include "apps/workload/models/generate_calls.hpp"
#include "apps/workload/models/narrow.hpp"
#include "ops/moe/problem.hpp"

namespace warpwright {
namespace {

// transformers keeps gpt-oss's 16-bit weights as (in, out).
std::optional<ExpertFormat> stack_format(const Linear& linear, bool is_gpt_oss, const ShapeOptions& options) {
  if (linear.bias != is_gpt_oss) return std::nullopt;
  if (!linear.narrow) {
    if (linear.quantization && !options.dtype) return std::nullopt;
    return ExpertFormat{.transposed = is_gpt_oss, .bias = linear.bias};
  }
  auto format = served_format(*linear.narrow, linear.k(options.tp));
  if (!format || linear.narrow->reorders) return std::nullopt;
  format->bias = linear.bias;
  // Gate and up become one matrix, and each keeps its own scale.
  if (format->fp8 && format->scaling == Scaling::tensor && linear.separate) format->scaling = Scaling::row;
  return format;
}

// While a gradient is recorded, PyTorch applies the bias and the activation.
std::vector<AcceleratedCall> training_calls(const Linear& linear, GemmProblem forward) {
  forward.bias = forward.constant_b = false;
  forward.activation = Activation::none;
  std::vector<AcceleratedCall> calls{{linear.name + " (as called)", forward}};
  const auto add = [&](const char* step, const GemmProblem& problem) {
    calls.push_back({linear.name + step + " (as called)", problem});
  };
  if (linear.narrow) {
    for (const GemmProblem& slab : slab_gradients(forward)) add(" dgrad", slab);
    return calls;
  }
  GemmProblem of_input = input_gradient(forward);
  GemmProblem of_weight{.m = forward.n,
                        .n = forward.k,
                        .k = forward.m,
                        .batch = forward.experts,
                        .dtype = forward.dtype,
                        .layout = Layout::tn,
                        .grouped_k = true};
  if (forward.layout == Layout::nn) {  // the weight's gradient is stored as the weight is
    of_input.layout = Layout::nt;
    std::swap(of_weight.m, of_weight.n);
  }
  add(" dgrad", of_input);
  add(" wgrad", of_weight);
  return calls;
}

}  // namespace

std::optional<MoeProblem> expert_block(const Model& model, const Layer& layer, std::int64_t tokens,
                                       const ShapeOptions& options) {
  const auto gate_up = std::ranges::find(layer.linears, "expert_gate_up", &Linear::name);
  const auto down = std::ranges::find(layer.linears, "expert_down", &Linear::name);
  if (gate_up == layer.linears.end() || down == layer.linears.end()) return std::nullopt;
  const bool is_gpt_oss = model.family == "gpt_oss";
  const auto first = stack_format(*gate_up, is_gpt_oss, options);
  const auto second = stack_format(*down, is_gpt_oss, options);
  if (!first || !second) return std::nullopt;
  const MoeProblem block{.tokens = tokens,
                         .experts = layer.experts_of_rank(options.ep),
                         .top = layer.experts_per_token,
                         .hidden = gate_up->k(),
                         .inner = down->k(options.tp),
                         .dtype = model.activation_type(options),
                         .activation = is_gpt_oss ? Activation::clamped_swiglu : gate_up->gating(),
                         .gate_up = *first,
                         .down = *second,
                         .interleaved = first->transposed};
  try {
    moe::validate(block);
  } catch (const std::invalid_argument&) {
    return std::nullopt;
  }
  return block;
}

std::vector<AcceleratedCall> expert_calls(const Model& model, const Layer& layer, const Linear& linear,
                                          std::int64_t tokens, const ShapeOptions& options) {
  const auto product = [&](std::int64_t count) -> std::optional<GemmProblem> {
    const auto block = expert_block(model, layer, count, options);
    if (!block) return std::nullopt;
    const auto [gate_up, down] = moe::products(*block);
    return linear.name == "expert_down" ? down : gate_up;
  };
  const auto called = product(tokens);
  if (!called) return {};
  std::vector<AcceleratedCall> calls{
      {linear.name + (called->activation == Activation::none ? " (as called)" : " (fused)"), *called}};
  if (const auto of_prompt = product(padded_prompt(tokens)); of_prompt && has_decode_step(model, options))
    calls.push_back({linear.name + " (generate)", *of_prompt});
  if (options.training) std::ranges::move(training_calls(linear, *called), std::back_inserter(calls));
  for (AcceleratedCall& call : calls) call.is_final = true;
  return calls;
}

}  // namespace warpwright
