#include "apps/workload/model.hpp"

#include <fmt/core.h>

#include <stdexcept>

namespace warpwright {
namespace {

std::int64_t parameters_of(const Linear& linear) {
  return linear.weights() + (linear.bias ? linear.batch() * linear.n() : 0);
}

std::int64_t parameters_with(const Layer& layer, std::int64_t experts) {
  std::int64_t total = layer.other_parameters;
  for (const Linear& linear : layer.linears) {
    total += parameters_of(linear) * (linear.role == Linear::Role::expert ? experts : 1);
  }
  return total;
}

std::int64_t outer_parameters(const Model& model) {
  std::int64_t total = model.embedding_parameters + model.other_parameters;
  for (const Linear& linear : model.outer_linears) {
    const bool tied = model.tied_embeddings && linear.role == Linear::Role::head;
    total += parameters_of(linear) - (tied ? linear.weights() : 0);
  }
  return total;
}

}  // namespace

std::int64_t Extent::size(std::int64_t tp) const {
  if (split == Split::whole) return units * unit_width;
  if (split == Split::padded || units % tp == 0) return (units + tp - 1) / tp * unit_width;
  if (split == Split::repeat && tp % units == 0) return unit_width;
  throw std::invalid_argument(
      fmt::format("a tensor-parallel size of {} does not divide the model's {} {}", tp, units, noun));
}

std::int64_t Linear::n(std::int64_t tp) const {
  std::int64_t total = 0;
  for (const Extent& output : outputs) total += output.size(tp);
  return total;
}

std::vector<std::int64_t> Linear::module_widths(std::int64_t tp) const {
  if (!separate) return {n(tp)};
  std::vector<std::int64_t> widths;
  widths.reserve(outputs.size());
  for (const Extent& output : outputs) widths.push_back(output.size(tp));
  return widths;
}

Activation Linear::gating() const {
  if (swiglu) return Activation::swiglu;
  return outputs.size() == 2 && activation == Activation::gelu_tanh ? Activation::geglu : Activation::none;
}

std::int64_t Layer::experts_of_rank(std::int64_t ep) const {
  if (ep > 0 && experts % ep == 0) return experts / ep;
  throw std::invalid_argument(
      fmt::format("an expert-parallel size of {} does not divide the model's {} experts", ep, experts));
}

std::int64_t Layer::parameters() const { return parameters_with(*this, experts); }
std::int64_t Layer::active_parameters() const { return parameters_with(*this, experts_per_token); }

std::int64_t Layer::active_weights() const {
  std::int64_t total = 0;
  for (const Linear& linear : linears) {
    total += linear.weights() * (linear.role == Linear::Role::expert ? experts_per_token : 1);
  }
  return total;
}

std::int64_t Model::parameters() const {
  std::int64_t total = outer_parameters(*this);
  for (const Layer& layer : layers) total += layer.parameters();
  return total;
}

std::int64_t Model::active_parameters() const {
  std::int64_t total = outer_parameters(*this);
  for (const Layer& layer : layers) total += layer.active_parameters();
  return total;
}

std::int64_t Model::active_weights() const {
  std::int64_t total = 0;
  for (const Layer& layer : layers) total += layer.active_weights();
  for (const Linear& linear : outer_linears) total += linear.weights();
  return total;
}

DType Model::activation_type(const ShapeOptions& options) const {
  return options.dtype.value_or(has_narrow_weights ? DType::bf16 : dtype);
}

}  // namespace warpwright
