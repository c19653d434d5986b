// A program's linear layers and experts, in each format of their weights.
#include "ops/moe/routed.hpp"
#include "ops/reorder/plan.hpp"
#include "packing.hpp"
#include "program.hpp"
#include "warpwright/moe.hpp"
#include "warpwright/quantize.hpp"

namespace nb = nanobind;

namespace warpwright::python {
namespace {

struct ProductHash {
  std::size_t operator()(const GemmProblem& problem) const {
    return hash_sizes({problem.m, problem.n, problem.k});
  }
  std::size_t operator()(const QuantizeProblem& problem) const {
    return hash_sizes({problem.rows, problem.columns});
  }
  std::size_t operator()(const reorder::Problem& problem) const {
    return hash_sizes({problem.rows, problem.width});
  }
  std::size_t operator()(const moe::RoutedProblem& problem) const {
    return hash_sizes({problem.block.tokens, problem.block.inner});
  }
};

// Of packed FP8 matrices that are `depth` deep. Empty for other formats.
Scales scales_of(const WeightFields& weight, std::string_view scaling, std::int64_t depth) {
  const auto [values, scales, rows] = weight;
  const auto* data = pointer_to<float>(scales);
  if (scaling.empty()) return {};
  if (scaling == "tensor") return {data, 0, 0, 1};
  if (scaling == "row") return {data, 1, 0, rows};
  return {data, scale_blocks(depth), 1, scale_blocks(rows) * scale_blocks(depth)};
}

ExpertFormat format_of(const StackFields& stack, bool is_transposed) {
  const auto [weight, format, bias] = stack;
  const auto [packing, scaling, may_cast] = format;
  return {.fp8 = !scaling.empty(),
          .scaling = scaling.empty() ? Scaling::tensor : parse_scaling(scaling),
          .packing = parse_packing(packing),
          .transposed = is_transposed,
          .bias = bias != 0};
}

ExpertWeights weights_of(const StackFields& stack, std::int64_t depth) {
  const auto [weight, format, bias] = stack;
  return {pointer_to(std::get<0>(weight)), pointer_to(bias), scales_of(weight, std::get<1>(format), depth)};
}

}  // namespace

void Program::stage_reordered(nb::handle like, const GemmProblem& product, const void* x, Address order) {
  staged_.reserve(like, product.m * product.k * size_bytes(product.dtype));
  const auto plan = cached_plan<reorder::Plan, ProductHash>(reorder::Problem{product.m, product.k}, options_);
  launches_.emplace_back([this, plan, x, order](Stream stream) {
    plan.launch({x, pointer_to<std::int32_t>(order), staged_.data()}, stream);
  });
}

std::size_t Program::stage_cast(nb::handle like, const GemmProblem& product, const void* x) {
  const ScaleLayout layout = usual_a_scales(product);
  const auto start = round_up<std::size_t>(product.m * product.k, 256);
  staged_.reserve(like, start + layout.extent() * sizeof(float));
  const auto plan = cached_plan<QuantizePlan, ProductHash>(
      QuantizeProblem{.rows = product.m,
                      .columns = product.k,
                      .dtype = output_type(product),
                      .group = product.scaling == Scaling::block ? ScaleGroup::block_1x128 : ScaleGroup::row},
      options_);
  launches_.emplace_back([this, plan, x, start, layout](Stream stream) {
    auto* scales = reinterpret_cast<float*>(staged_.data() + start);
    plan.launch({x, staged_.data(), scales, layout.row_stride, layout.k_stride}, {}, stream);
  });
  return start;
}

void Program::linear(nb::handle x, const std::vector<WeightFields>& weights, const FormatFields& format,
                     Address order, Address bias, nb::handle out, std::string_view activation, bool adds,
                     const NormFields& norm, nb::handle normed, bool keeps) {
  const TensorView a = kept(x);
  const TensorView d = kept(out);
  const auto [packing, scaling, may_cast] = format;
  GemmProblem problem{.m = a.shape[0],
                      .k = a.shape[1],
                      .dtype = a.dtype.value(),
                      .bias = bias != 0,
                      .addend = adds,
                      .activation = parse_activation(activation),
                      .d = {d.strides[0]},
                      .packing = parse_packing(packing)};
  GemmArguments arguments{.a = a.data,
                          .c = adds ? d.data : nullptr,
                          .bias = pointer_to(bias),
                          .d = d.data,
                          .beta = adds ? 1.0F : 0.0F,
                          .norm = norm_of(norm),
                          .normed = keeps ? kept(normed).data : nullptr};
  for (std::size_t part = 0; part < weights.size(); ++part) {
    const auto [values, scales, width] = weights[part];
    arguments.b.at(part) = pointer_to(values);
    (part == 0 ? arguments.b_scales : arguments.part_scales.at(part - 1)) =
        scales_of(weights[part], scaling, problem.k);
    problem.n += width;
    if (weights.size() > 1) problem.parts.at(part) = width;
  }
  if (!scaling.empty()) {
    problem.b_dtype = DType::e4m3;
    problem.scaling = parse_scaling(scaling);
  }
  const bool casts = may_cast && is_worth_a_cast(problem) && !options_.batch_invariant;
  if (casts) {
    problem.out_dtype = std::exchange(problem.dtype, DType::e4m3);
    if (problem.scaling == Scaling::tensor) problem.scaling = Scaling::row;  // no row depends on another
  }
  problem = as_generate_calls(problem, norm && order == 0, options_);

  if (norm && !problem.norm) {
    rms_norm(x, norm, normed, nb::none(), {});
    arguments.a = view(normed).data;
  }
  if (order != 0) stage_reordered(x, problem, arguments.a, order);
  const std::size_t scales_start = casts ? stage_cast(x, problem, arguments.a) : 0;
  const auto placed = [this, arguments, is_staged = casts || order != 0, scales_start,
                       layout = casts ? usual_a_scales(problem) : ScaleLayout{}] {
    GemmArguments given = arguments;
    if (is_staged) given.a = staged_.data();
    if (scales_start != 0) {
      given.a_scales = {reinterpret_cast<float*>(staged_.data() + scales_start), layout.row_stride,
                        layout.k_stride};
    }
    return given;
  };
  const auto plan = cached_plan<GemmPlan, ProductHash>(problem, options_);
  const std::size_t bytes = plan.workspace_bytes(placed());
  workspace_.reserve(x, bytes);
  launches_.emplace_back(
      [this, plan, placed, bytes](Stream stream) { plan.launch(placed(), workspace_.first(bytes), stream); });
}

void Program::experts(nb::handle x, nb::handle logits, int top, bool normalises, const StackFields& gate_up,
                      const StackFields& down, std::string_view activation, bool is_transposed,
                      nb::handle shared, nb::handle out) {
  const TensorView rows = kept(x);
  const TensorView scores = kept(logits);
  const bool has_shared = !shared.is_none();
  const MoeProblem problem{.tokens = rows.shape[0],
                           .experts = scores.shape[1] - (has_shared ? 1 : 0),
                           .top = top,
                           .hidden = rows.shape[1],
                           .inner = std::get<2>(std::get<0>(gate_up)) / 2,
                           .dtype = rows.dtype.value(),
                           .activation = parse_activation(activation),
                           .gate_up = format_of(gate_up, is_transposed),
                           .down = format_of(down, is_transposed),
                           .interleaved = is_transposed};
  void* const y = kept(out).data;
  const MoeArguments arguments{
      .x = rows.data,
      .gate_up = weights_of(gate_up, problem.hidden),
      .down = weights_of(down, problem.inner),
      .y = y,
      .addend = y,
      .shared = has_shared ? kept(shared).data : nullptr,
      .shared_logits =
          has_shared ? static_cast<const std::uint16_t*>(scores.data) + problem.experts : nullptr,
      .shared_logit_stride = scores.strides[0]};
  const auto plan =
      cached_plan<moe::RoutedPlan, ProductHash>(moe::RoutedProblem{problem, normalises}, options_);
  workspace_.reserve(x, plan.workspace_bytes());
  launches_.emplace_back(
      [this, plan, routed = moe::RoutedArguments{arguments, scores.data, scores.strides[0]}](Stream stream) {
        plan.launch(routed, workspace_.first(plan.workspace_bytes()), stream);
      });
}

}  // namespace warpwright::python
