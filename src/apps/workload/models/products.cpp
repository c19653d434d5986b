#include "apps/workload/models/products.hpp"

#include <algorithm>
#include <iterator>

#include "apps/workload/models/calls.hpp"
#include "apps/workload/models/expert_calls.hpp"
#include "apps/workload/models/generate_calls.hpp"
#include "apps/workload/models/narrow.hpp"
#include "apps/workload/models/vllm_calls.hpp"
#include "base/types.hpp"

namespace warpwright {
namespace {

void append(std::vector<AcceleratedCall>& calls, std::vector<AcceleratedCall> more) {
  std::ranges::move(more, std::back_inserter(calls));
}

WorkItem bare_item(const Model& model, const Linear& linear, std::int64_t tokens, std::int64_t tp) {
  WorkItem item{.name = linear.name,
                .problem = {.m = tokens,
                            .n = linear.n(tp),
                            .k = linear.k(tp),
                            .batch = linear.batch(tp),
                            .dtype = model.dtype,
                            .bias = linear.bias}};
  if (linear.quantization) {
    item.problem.dtype = linear.quantization->dtype;
    item.problem.out_dtype = model.dtype;
    item.problem.scaling = linear.quantization->scaling;
  }
  return item;
}

WorkItem dense_item(const Model& model, const Linear& linear, std::int64_t tokens,
                    const ShapeOptions& options) {
  WorkItem item = bare_item(model, linear, tokens, options.tp);
  GemmProblem wide = item.problem;
  wide.dtype = model.activation_type(options);
  wide.out_dtype.reset();
  wide.scaling = Scaling::tensor;
  if (size_bytes(wide.dtype) != 2) return item;
  const auto add_calls = [&](const Linear& as_held) {
    append(item.accelerated, as_held.narrow ? narrow_calls(as_held, *as_held.narrow, wide, options)
                                            : accelerated_calls(model, as_held, wide, options));
    append(item.accelerated, generate_calls(model, as_held, tokens, options));
  };
  add_calls(linear);
  if (linear.narrow && linear.quantization && options.dtype) {  // it may be meant to run dequantized
    Linear widened = linear;
    widened.narrow.reset();
    add_calls(widened);
  }
  return item;
}

// As `grouped_linear` asks for it: each expert's gate and up weights are one matrix, and there is no bias.
WorkItem expert_item(const Model& model, const Layer& layer, const Linear& linear, std::int64_t tokens,
                     const ShapeOptions& options) {
  WorkItem item = bare_item(model, linear, tokens * layer.experts_per_token, options.tp);
  // With even routing, a rank gets as many rows as it sends.
  item.problem.experts = layer.experts_of_rank(options.ep);
  item.problem.bias = false;
  item.accelerated = expert_calls(model, layer, linear, tokens, options);
  if (linear.swiglu && (item.accelerated.empty() || linear.quantization)) {
    item.accelerated.push_back({item.name + " (fused)", item.problem});
    item.accelerated.back().problem.activation = Activation::swiglu;
  }
  return item;
}

}  // namespace

void collect_model(const Model& model, Collector& collector) {
  collector.source().kind = "model";
  collector.source().parameters = model.parameters();
  collector.source().active_parameters = model.active_parameters();
  collector.source().uncertain = model.uncertain;
  for (const std::string& warning : model.warnings) collector.warn(warning);
  const ShapeOptions& options = collector.options();
  for (const std::int64_t tokens : options.tokens) {
    const auto add = [&](const Layer* layer, const Linear& linear) {
      WorkItem item = linear.role == Linear::Role::expert
                          ? expert_item(model, *layer, linear, tokens, options)
                          : dense_item(model, linear, tokens, options);
      // Those have token counts of their own.
      if (tokens == options.tokens.back())
        append(item.accelerated, vllm_calls(model, layer, linear, options));
      collector.add_with_gradients(item, 0, model.dtype);
    };
    for (const Layer& layer : model.layers) {
      for (const Linear& linear : layer.linears) add(&layer, linear);
    }
    for (const Linear& linear : model.outer_linears) add(nullptr, linear);
  }
}

}  // namespace warpwright
