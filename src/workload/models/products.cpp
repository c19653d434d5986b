#include "workload/models/products.hpp"

namespace warpwright {
namespace {

constexpr std::int64_t divide_up(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }

std::optional<GemmProblem> accelerated_form(const Linear& linear, GemmProblem problem, std::int64_t tp) {
  const bool in_parts = linear.separate && linear.outputs.size() > 1;
  if (!in_parts || linear.outputs.size() > problem.parts.size() || problem.batch != 1) return std::nullopt;
  for (std::size_t i = 0; i < linear.outputs.size(); ++i) problem.parts.at(i) = linear.outputs[i].size(tp);
  if (linear.swiglu) problem.activation = Activation::swiglu;
  return problem;
}

WorkItem forward_item(const Model& model, const Linear& linear, std::int64_t tokens, std::int64_t tp) {
  WorkItem item{.name = linear.name,
                .problem = {.m = tokens,
                            .n = linear.n(tp),
                            .k = linear.k(tp),
                            .batch = linear.batch(tp),
                            .dtype = model.dtype,
                            .bias = linear.bias}};
  if (linear.role != Linear::Role::expert) item.accelerated = accelerated_form(linear, item.problem, tp);
  if (linear.quantized && model.quantization) {
    item.problem.dtype = model.quantization->dtype;
    item.problem.out_dtype = model.dtype;
    item.scales = model.quantization->scales;
  }
  return item;
}

// Spreads the rows evenly, over as many experts as keeps the total nearest to the true one.
void route(WorkItem& item, const Layer& layer) {
  const std::int64_t rows = item.problem.m * layer.experts_per_token;
  item.experts = ExpertRows{.experts = layer.experts, .rows = rows};
  item.problem.m = divide_up(rows, layer.experts);
  item.problem.batch = divide_up(rows, item.problem.m);
}

}  // namespace

void collect_model(const Model& model, Collector& collector) {
  collector.source().kind = "model";
  collector.source().parameters = model.parameters();
  collector.source().active_parameters = model.active_parameters();
  for (const std::string& warning : model.warnings) collector.warn(warning);
  const std::int64_t tp = collector.options().tp;
  for (const std::int64_t tokens : collector.options().tokens) {
    for (const Layer& layer : model.layers) {
      for (const Linear& linear : layer.linears) {
        WorkItem item = forward_item(model, linear, tokens, tp);
        if (linear.role == Linear::Role::expert) route(item, layer);
        collector.add_with_gradients(item, 0, model.dtype);
      }
    }
    for (const Linear& linear : model.outer_linears) {
      collector.add_with_gradients(forward_item(model, linear, tokens, tp), 0, model.dtype);
    }
  }
}

}  // namespace warpwright
