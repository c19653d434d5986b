#include "apps/workload/models/generate_calls.hpp"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>

#include "apps/workload/models/fusions.hpp"
#include "apps/workload/models/narrow.hpp"
#include "ops/gemm/problem.hpp"

namespace warpwright {
namespace {

bool has_step_kernels(const Layer& layer) {
  const std::int64_t head = layer.attention.qk_dim;
  return (head == 64 || head == 128 || head == 256) &&
         (layer.experts > 0 || std::ranges::any_of(layer.linears, [](const Linear& linear) {
            return linear.gating() != Activation::none;
          }));
}

bool gates_a_shared_expert(const Model& model) {
  return std::ranges::any_of(model.layers, [](const Layer& layer) {
    return std::ranges::count(layer.linears, "shared_router", &Linear::name) > 0;
  });
}

}  // namespace

std::int64_t padded_prompt(std::int64_t tokens) {
  if (tokens <= 256) return std::max(2U, std::bit_ceil(static_cast<unsigned>(tokens)));
  return std::min<std::int64_t>((tokens + 63) / 64 * 64, std::numeric_limits<std::int32_t>::max());
}

bool has_decode_step(const Model& model, const ShapeOptions& options) {
  return fusions_of(model.family).value_or(Fusions{}).decode_step && options.tp == 1 &&
         !model.layers.empty() && has_step_kernels(model.layers[0]);
}

std::vector<AcceleratedCall> generate_calls(const Model& model, const Linear& linear, std::int64_t tokens,
                                            const ShapeOptions& options) {
  const Fusions fusions = fusions_of(model.family).value_or(Fusions{});
  if (!has_decode_step(model, options)) return {};
  if (linear.name == "shared_router") return {};  // it is a part of the router's product
  const bool is_head = linear.role == Linear::Role::head;
  const bool is_router = linear.role == Linear::Role::router;
  const bool follows_router = linear.name.starts_with("shared_");  // which has left its input normalised
  const bool ends_branch = linear.name == "attention_out" || linear.name == "down";
  GemmProblem problem{.n = linear.n(),
                      .k = linear.k(),
                      .dtype = model.activation_type(options),
                      .bias = linear.bias,
                      .addend = fusions.residuals && ends_branch,
                      .activation = linear.gating()};
  if (linear.outputs.size() > problem.parts.size()) return {};
  if (linear.outputs.size() > 1) {
    std::ranges::transform(linear.outputs, problem.parts.begin(),
                           [](const Extent& output) { return output.size(); });
  }
  if (is_router && gates_a_shared_expert(model)) {
    problem.parts = {problem.n, 1};
    ++problem.n;
  }
  if (is_head || is_router) problem.d.row = (problem.n + 7) / 8 * 8;

  const NarrowWeight narrow = linear.narrow.value_or(NarrowWeight{});
  const auto format = linear.narrow ? served_format(narrow, problem.k) : ExpertFormat{};
  if (!format) return {};
  const bool may_cast = narrow.casts && !narrow.clamps && !options.batch_invariant;

  std::vector<AcceleratedCall> calls;
  const auto add = [&](std::int64_t rows, bool after_norm) {
    problem.m = rows;
    calls.push_back({.name = linear.name + " (generate)",
                     .problem = as_generate_calls(
                         narrow_product(problem, *format, may_cast && is_worth_a_cast(problem)),
                         after_norm && !narrow.reorders, {.batch_invariant = options.batch_invariant}),
                     .is_final = linear.narrow.has_value()});
  };
  for (const std::int64_t rows : {tokens, is_head ? tokens : padded_prompt(tokens)}) {
    add(rows, fusions.residuals && !ends_branch && !follows_router);
    // Where a norm adds the residual, it also applies the next norm. Only the first layer's is left.
    if (!fusions.residuals && linear.name == "qkv") add(rows, true);
  }
  return calls;
}

}  // namespace warpwright
