// The plans, which reach the GPU only through `GemmPlan` and `Kernels`.
#include <algorithm>
#include <memory>
#include <utility>

#include "ops/checks.hpp"
#include "ops/moe/kernels.hpp"
#include "ops/moe/problem.hpp"
#include "ops/moe/routed.hpp"
#include "ops/workspace.hpp"

namespace warpwright {
namespace moe {

// Where the arrays between the launches start in the workspace.
struct Offsets {
  std::size_t chosen, shares, places, ends, rows, product, activated, scratch;
};

namespace {

// The plan asks for this much more than it uses, and so takes a workspace that starts anywhere.
constexpr std::size_t kAlignment = 256;

Offsets offsets_of(const MoeProblem& problem, bool fused, bool routes) {
  const std::int64_t pairs = problem.tokens * problem.top;
  std::size_t end = 0;
  const auto take = [&](std::int64_t bytes) {
    return std::exchange(end, end + round_up<std::size_t>(bytes, kAlignment));
  };
  return {.chosen = take(routes ? 4 * pairs : 0),
          .shares = take(routes ? 4 * pairs : 0),
          .places = take(4 * pairs),
          .ends = take(4 * problem.experts),
          .rows = take(2 * pairs * problem.hidden),
          .product = take(fused ? 0 : 4 * pairs * problem.inner),
          .activated = take(2 * pairs * problem.inner),
          .scratch = end};
}

void require_weights(std::string_view what, const ExpertFormat& format, const ExpertWeights& weights) {
  ops::require_aligned(what, weights.data, 16);
  if (format.bias) ops::require_aligned("a bias", weights.bias, 16);
  if (format.fp8) ops::require_aligned("an FP8 weight's scales", weights.scales.data, 4);
}

void require_arguments(const MoeProblem& problem, const MoeArguments& arguments, bool routes) {
  ops::require_aligned("x", arguments.x, 16);
  ops::require_aligned("chosen", arguments.chosen, problem.int64_choices ? 8 : 4, routes);
  ops::require_aligned("shares", arguments.shares, size_bytes(problem.share_dtype), routes);
  require_weights("gate_up", problem.gate_up, arguments.gate_up);
  require_weights("down", problem.down, arguments.down);
  ops::require_aligned("y", arguments.y, 16);
  ops::require_aligned("the addend", arguments.addend, 16, true);
  ops::require_aligned("shared", arguments.shared, 16, arguments.shared_logits == nullptr);
  ops::require_aligned("shared_logits", arguments.shared_logits, 2, true);
}

}  // namespace

}  // namespace moe

// Or it would be exported with the plan.
struct [[gnu::visibility("hidden")]] MoePlan::State {
  State(const MoeProblem& given, const moe::Products& products, bool routes, const PlanOptions& options)
      : problem(given),
        kernels(given.dtype, options),
        gate_up(products.gate_up, options),
        down(products.down, options),
        fused(products.gate_up.activation != Activation::none),
        gate_up_bytes(moe::matrix_bytes(products.gate_up)),
        offsets(moe::offsets_of(given, fused, routes)),
        workspace_bytes(offsets.scratch + std::max(gate_up.workspace_bytes(), down.workspace_bytes())) {}

  [[nodiscard]] std::size_t wanted_bytes() const {
    return problem.tokens == 0 ? 0 : workspace_bytes + moe::kAlignment;
  }

  // If `router` has logits, the routing comes from them.
  void launch(MoeArguments arguments, moe::ChooseParams router, Workspace workspace, Stream stream) const;

  MoeProblem problem;
  moe::Kernels kernels;
  GemmPlan gate_up, down;
  bool fused;
  moe::MatrixBytes gate_up_bytes;
  moe::Offsets offsets;
  std::size_t workspace_bytes;
};

MoePlan::MoePlan(const MoeProblem& problem, const PlanOptions& options) {
  moe::validate(problem);
  state_ = std::make_shared<State>(problem, moe::products(problem), false, options);
}

std::size_t MoePlan::workspace_bytes() const { return state_->wanted_bytes(); }

void MoePlan::launch(const MoeArguments& arguments, Workspace workspace, Stream stream) const {
  state_->launch(arguments, {}, workspace, stream);
}

void MoePlan::State::launch(MoeArguments arguments, moe::ChooseParams router, Workspace workspace,
                            Stream stream) const {
  if (problem.tokens == 0) return;
  moe::require_arguments(problem, arguments, router.logits != nullptr);
  std::align(moe::kAlignment, workspace_bytes, workspace.data, workspace.bytes);
  require_workspace(workspace, workspace_bytes, [&] { return moe::describe(problem); });

  auto* const base = static_cast<std::byte*>(workspace.data);
  if (router.logits != nullptr) {
    arguments.chosen = router.chosen = reinterpret_cast<int*>(base + offsets.chosen);
    arguments.shares = router.shares = reinterpret_cast<float*>(base + offsets.shares);
  }
  auto* const places = reinterpret_cast<int*>(base + offsets.places);
  auto* const ends = reinterpret_cast<int*>(base + offsets.ends);
  void* const rows = base + offsets.rows;  // the tokens, and then the experts' outputs
  void* const activated = base + offsets.activated;
  void* const product = fused ? activated : base + offsets.product;
  const auto tokens = static_cast<int>(problem.tokens);
  const auto top = static_cast<int>(problem.top);
  const auto hidden = static_cast<int>(problem.hidden);
  const auto multiply = [&](const GemmPlan& plan, const void* a, const ExpertFormat& format,
                            const ExpertWeights& weights, void* d) {
    plan.launch({.a = a,
                 .b = {weights.data},
                 .bias = format.bias ? weights.bias : nullptr,
                 .d = d,
                 .b_scales = format.fp8 ? weights.scales : Scales{},
                 .ends = ends},
                {base + offsets.scratch, plan.workspace_bytes()}, stream);
  };

  const moe::Prefetch prefetch{arguments.gate_up.data, gate_up_bytes.stride, gate_up_bytes.extent / 32 * 16};
  kernels.sort({arguments.x, arguments.chosen, rows, places, ends, tokens * top, top,
                static_cast<int>(problem.experts), hidden, problem.int64_choices, prefetch, router},
               stream);
  multiply(gate_up, rows, problem.gate_up, arguments.gate_up, product);
  if (!fused) {
    kernels.gate({product, activated, tokens * top, static_cast<int>(problem.inner),
                  moe::nonlinearity_of(problem.activation), problem.interleaved},
                 stream);
  }
  multiply(down, activated, problem.down, arguments.down, rows);
  kernels.combine(moe::combine_params(problem, arguments, rows, places), stream);
}

namespace moe {

RoutedPlan::RoutedPlan(const RoutedProblem& problem, const PlanOptions& options)
    : renormalize_(problem.renormalize) {
  const MoeProblem& block = problem.block;
  validate(block);
  ops::require_within("experts", block.experts, 1, kMostRouted);
  ops::require_within("top", block.top, 1, std::min<std::int64_t>(block.experts, kMostChosen));
  if (block.int64_choices || block.share_dtype != DType::fp32)
    throw std::invalid_argument("a router gives int32 choices and fp32 shares");
  state_ = std::make_shared<MoePlan::State>(block, products(block), true, options);
}

std::size_t RoutedPlan::workspace_bytes() const { return state_->wanted_bytes(); }

void RoutedPlan::launch(const RoutedArguments& arguments, Workspace workspace, Stream stream) const {
  const MoeProblem& problem = state_->problem;
  ops::require_aligned("logits", arguments.logits, 2, problem.tokens == 0);
  state_->launch(arguments.block,
                 {.logits = arguments.logits,
                  .row_stride = arguments.row_stride,
                  .tokens = static_cast<int>(problem.tokens),
                  .experts = static_cast<int>(problem.experts),
                  .top = static_cast<int>(problem.top),
                  .renormalize = renormalize_},
                 workspace, stream);
}

}  // namespace moe
}  // namespace warpwright
