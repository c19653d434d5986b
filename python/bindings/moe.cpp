// The block of experts, and the steps that its gradients are made of. As with the products, each declines
// arguments that it cannot take as they lie.
#include <nanobind/nanobind.h>
#include <nanobind/stl/string_view.h>

#include "expert_weights.hpp"
#include "ops/moe/kernels.hpp"
#include "ops/moe/problem.hpp"
#include "product.hpp"

namespace nb = nanobind;

namespace warpwright::python {
namespace {

struct MoeHash {
  std::size_t operator()(const MoeProblem& problem) const {
    return hash_sizes({problem.tokens, problem.experts, problem.top, problem.hidden, problem.inner});
  }
};

// A 16-bit matrix whose rows are contiguous and start on 16 bytes.
std::optional<TensorView> view_aligned(nb::handle tensor) {
  const auto rows = try_view(tensor);
  const bool fits = rows && rows->shape.size() == 2 && rows->dtype && size_bytes(*rows->dtype) == 2 &&
                    starts_aligned(*rows) &&
                    aligned_strides(*as_matrices(rows->shape, rows->strides, 1), *rows->dtype);
  return fits ? rows : std::nullopt;
}

// The same, with no gaps between rows of a width that the kernels take.
std::optional<TensorView> view_tokens(nb::handle tensor) {
  const auto rows = view_aligned(tensor);
  const bool fits =
      rows && is_matrix(rows, *rows, rows->shape[0], rows->shape[1]) && rows->shape[1] % moe::kVector == 0;
  return fits ? rows : std::nullopt;
}

// Empty unless `chosen` has a row of choices for each of x's.
std::optional<MoeProblem> routing_of(const std::optional<TensorView>& x,
                                     const std::optional<TensorView>& chosen) {
  if (!x || !chosen || chosen->shape.size() != 2 || !(chosen->is_int32 || chosen->is_int64) ||
      !is_matrix(chosen, *x, x->shape[0], chosen->shape[1])) {
    return std::nullopt;
  }
  return MoeProblem{.tokens = x->shape[0],
                    .top = chosen->shape[1],
                    .hidden = x->shape[1],
                    .dtype = *x->dtype,
                    .int64_choices = chosen->is_int64};
}

const std::int32_t* ends_in(const std::optional<TensorView>& ends, const TensorView& like) {
  const bool fits = ends && ends->is_int32 && ends->device == like.device && ends->shape.size() == 1 &&
                    (ends->shape[0] == 1 || ends->strides[0] == 1);
  return fits ? static_cast<const std::int32_t*>(ends->data) : nullptr;
}

PlanOptions options_on(Stream stream, int device, std::string_view backend, const Settings& settings) {
  PlanOptions options = plan_options(device, backend, settings);
  options.sm_limit = gpu::sm_limit_on(stream, options.sm_limit);
  return options;
}

moe::Kernels kernels_for(const TensorView& x, Stream stream, const Settings& settings) {
  return cached_plan<moe::Kernels, std::hash<DType>>(*x.dtype,
                                                     options_on(stream, x.device, "auto", settings));
}

nb::object run_block(nb::handle tensor, nb::handle gate_up, nb::handle down, nb::handle choices,
                     nb::handle weighting, nb::handle gate_up_bias, nb::handle down_bias,
                     nb::handle gate_up_scale, nb::handle down_scale, std::string_view gate_up_packing,
                     std::string_view down_packing, std::int64_t inner, std::string_view activation,
                     bool interleaved, std::string_view backend, const Settings& settings) {
  const auto x = view_tokens(tensor);
  const auto chosen = try_view(choices);
  const auto shares = try_view(weighting);
  auto problem = routing_of(x, chosen);
  if (!problem || !is_matrix(shares, *x, problem->tokens, problem->top) || !shares->dtype ||
      size_bytes(*shares->dtype) == 1) {
    return nb::none();
  }
  const std::int64_t hidden = problem->hidden;
  const auto first =
      read_experts(*x, 2 * inner, hidden, gate_up, gate_up_scale, gate_up_bias, gate_up_packing);
  const auto second = read_experts(*x, hidden, inner, down, down_scale, down_bias, down_packing);
  if (!first || !second || first->count != second->count) return nb::none();
  problem->experts = first->count;
  problem->inner = inner;
  problem->activation = parse_activation(activation);
  problem->gate_up = first->format;
  problem->down = second->format;
  problem->interleaved = interleaved;
  problem->share_dtype = *shares->dtype;

  Stream stream = current_stream(x->device);
  const auto plan = cached_plan<MoePlan, MoeHash>(*problem, options_on(stream, x->device, backend, settings));
  const Allocation y = new_empty(tensor, x->shape);
  const Scratch scratch(tensor, plan.workspace_bytes());
  plan.launch({x->data, chosen->data, shares->data, first->weights, second->weights, y.data},
              scratch.workspace(), stream);
  return y.tensor;
}

// The outputs are new tensors of the right kinds, and there is at least one token.
bool gather_tokens(nb::handle tensor, nb::handle choices, nb::handle rows, nb::handle places, nb::handle ends,
                   const Settings& settings) {
  const auto x = view_tokens(tensor);
  const auto chosen = try_view(choices);
  auto problem = routing_of(x, chosen);
  if (!problem) return false;
  const TensorView totals = view(ends);
  problem->experts = totals.shape[0];
  moe::validate_routing(*problem);
  Stream stream = current_stream(x->device);
  kernels_for(*x, stream, settings)
      .sort({x->data, chosen->data, view(rows).data, static_cast<int*>(view(places).data),
             static_cast<int*>(totals.data), static_cast<int>(problem->tokens * problem->top),
             static_cast<int>(problem->top), static_cast<int>(problem->experts),
             static_cast<int>(problem->hidden), problem->int64_choices},
            stream);
  return true;
}

// `positions` are the places that `gather_tokens` gave.
nb::object combine_rows(nb::handle tensor, nb::handle positions, const Settings& settings) {
  const auto rows = view_tokens(tensor);
  const auto places = try_view(positions);
  if (!rows || !places || !places->is_int32 || places->shape.size() != 2) return nb::none();
  const std::int64_t tokens = places->shape[0];
  const std::int64_t top = places->shape[1];
  if (!is_matrix(places, *rows, tokens, top) || rows->shape[0] != tokens * top) return nb::none();
  moe::validate_routing({tokens, 1, top, rows->shape[1]});
  const Allocation y = new_empty(tensor, std::array{tokens, rows->shape[1]});
  if (tokens == 0) return y.tensor;
  Stream stream = current_stream(rows->device);
  kernels_for(*rows, stream, settings)
      .combine({rows->data, static_cast<const int*>(places->data), y.data, static_cast<int>(tokens),
                static_cast<int>(top), static_cast<int>(rows->shape[1])},
               stream);
  return y.tensor;
}

nb::object narrow_experts(nb::handle tensor, nb::handle weights, nb::handle scale, nb::handle ends,
                          std::string_view packing, std::int64_t n, std::string_view backend,
                          const Settings& settings) {
  const auto x = view_tokens(tensor);
  if (!x) return nb::none();
  const auto experts = read_experts(*x, n, x->shape[1], weights, scale, nb::none(), packing);
  const auto totals = try_view(ends);
  if (!experts || ends_in(totals, *x) == nullptr || totals->shape[0] != experts->count) return nb::none();
  const Allocation y = new_empty(tensor, std::array{x->shape[0], n});
  launch_product(moe::expert_product(x->shape[0], n, x->shape[1], experts->count, *x->dtype, experts->format),
                 {.a = x->data,
                  .b = {experts->weights.data},
                  .d = y.data,
                  .b_scales = experts->weights.scales,
                  .ends = ends_in(totals, *x)},
                 plan_options(x->device, backend, settings), tensor);
  return y.tensor;
}

nb::object grouped_outer_products(nb::handle left, nb::handle right, nb::handle ends,
                                  const Settings& settings) {
  const auto a = view_aligned(left);
  const auto b = view_aligned(right);
  const auto totals = try_view(ends);
  if (!a || !b || a->dtype != b->dtype || a->device != b->device || a->shape[0] != b->shape[0] ||
      ends_in(totals, *a) == nullptr) {
    return nb::none();
  }
  const auto strides = [](const TensorView& rows) {
    return *row_major(*as_matrices(rows.shape, rows.strides, 1));
  };
  const GemmProblem problem{.m = a->shape[1],
                            .n = b->shape[1],
                            .k = a->shape[0],
                            .batch = totals->shape[0],
                            .dtype = *a->dtype,
                            .layout = Layout::tn,
                            .a = strides(*a),
                            .b = strides(*b),
                            .grouped_k = true};
  const Allocation result = new_empty(left, std::array{problem.batch, problem.m, problem.n});
  launch_product(problem, {.a = a->data, .b = {b->data}, .d = result.data, .ends = ends_in(totals, *a)},
                 plan_options(a->device, "auto", settings), left);
  return result.tensor;
}

}  // namespace

void bind_moe(nb::module_& module) {
  using namespace nb::literals;
  module.def("moe", run_block, "x"_a, "gate_up"_a.none(), "down"_a.none(), "chosen"_a.none(),
             "shares"_a.none(), "gate_up_bias"_a.none(), "down_bias"_a.none(), "gate_up_scale"_a.none(),
             "down_scale"_a.none(), "gate_up_packing"_a, "down_packing"_a, "inner"_a, "activation"_a,
             "interleaved"_a, "backend"_a, "settings"_a);
  module.def("moe_gather", gather_tokens);
  module.def("moe_combine", combine_rows);
  module.def("narrow_experts", narrow_experts, "x"_a, "weights"_a, "scale"_a.none(), "ends"_a, "packing"_a,
             "n"_a, "backend"_a, "settings"_a);
  module.def("grouped_outer_products", grouped_outer_products);
}

}  // namespace warpwright::python
