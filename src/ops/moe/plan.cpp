// The plans, which reach the GPU only through `GemmPlan` and `Kernels`.
#include <algorithm>
#include <memory>
#include <utility>

#include "ops/checks.hpp"
#include "ops/moe/choose.hpp"
#include "ops/moe/kernels.hpp"
#include "ops/moe/problem.hpp"
#include "ops/workspace.hpp"

namespace warpwright {
namespace moe {

// Where the arrays between the launches start in the workspace.
struct Offsets {
  std::size_t places, ends, rows, product, activated, scratch;
};

namespace {

// The plan asks for this much more than it uses, and so takes a workspace that starts anywhere.
constexpr std::size_t kAlignment = 256;

Offsets offsets_of(const MoeProblem& problem, bool fused) {
  const std::int64_t pairs = problem.tokens * problem.top;
  std::size_t end = 0;
  const auto take = [&](std::int64_t bytes) {
    return std::exchange(end, end + round_up<std::size_t>(bytes, kAlignment));
  };
  return {.places = take(4 * pairs),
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

void require_arguments(const MoeProblem& problem, const MoeArguments& arguments) {
  ops::require_aligned("x", arguments.x, 16);
  ops::require_aligned("chosen", arguments.chosen, problem.int64_choices ? 8 : 4);
  ops::require_aligned("shares", arguments.shares, size_bytes(problem.share_dtype));
  require_weights("gate_up", problem.gate_up, arguments.gate_up);
  require_weights("down", problem.down, arguments.down);
  ops::require_aligned("y", arguments.y, 16);
  ops::require_aligned("the addend", arguments.addend, 16, true);
  ops::require_aligned("shared", arguments.shared, 16, arguments.shared_logits == nullptr);
  ops::require_aligned("shared_logits", arguments.shared_logits, 2, true);
}

}  // namespace

ChoosePlan::ChoosePlan(const ChooseProblem& problem, const PlanOptions& options) : problem_(problem) {
  ops::require_16_bits("a router", problem.dtype);
  ops::require_within("tokens", problem.tokens, 0, 1 << 30);
  ops::require_within("experts", problem.experts, 1, kMostRouted);
  ops::require_within("top", problem.top, 1, std::min<std::int64_t>(problem.experts, kMostChosen));
  kernels_ = std::make_shared<Kernels>(problem.dtype, options);
}

void ChoosePlan::launch(const ChooseArguments& arguments, Stream stream) const {
  if (problem_.tokens == 0) return;
  ops::require_aligned("logits", arguments.logits, 2);
  ops::require_aligned("chosen", arguments.chosen, 4);
  ops::require_aligned("shares", arguments.shares, 4);
  kernels_->choose({arguments.logits, arguments.row_stride, arguments.chosen, arguments.shares,
                    static_cast<int>(problem_.tokens), static_cast<int>(problem_.experts),
                    static_cast<int>(problem_.top), problem_.renormalize, problem_.round},
                   stream);
}

}  // namespace moe

struct MoePlan::State {
  State(const MoeProblem& given, const moe::Products& products, const PlanOptions& options)
      : problem(given),
        kernels(given.dtype, options),
        gate_up(products.gate_up, options),
        down(products.down, options),
        fused(products.gate_up.activation != Activation::none),
        gate_up_bytes(moe::matrix_bytes(products.gate_up)),
        offsets(moe::offsets_of(given, fused)),
        workspace_bytes(offsets.scratch + std::max(gate_up.workspace_bytes(), down.workspace_bytes())) {}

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
  state_ = std::make_shared<State>(problem, moe::products(problem), options);
}

std::size_t MoePlan::workspace_bytes() const {
  return state_->problem.tokens == 0 ? 0 : state_->workspace_bytes + moe::kAlignment;
}

void MoePlan::launch(const MoeArguments& arguments, Workspace workspace, Stream stream) const {
  const State& state = *state_;
  const MoeProblem& problem = state.problem;
  if (problem.tokens == 0) return;
  moe::require_arguments(problem, arguments);
  std::align(moe::kAlignment, state.workspace_bytes, workspace.data, workspace.bytes);
  require_workspace(workspace, state.workspace_bytes, [&] { return moe::describe(problem); });

  auto* const base = static_cast<std::byte*>(workspace.data);
  auto* const places = reinterpret_cast<int*>(base + state.offsets.places);
  auto* const ends = reinterpret_cast<int*>(base + state.offsets.ends);
  void* const rows = base + state.offsets.rows;  // the tokens, and then the experts' outputs
  void* const activated = base + state.offsets.activated;
  void* const product = state.fused ? activated : base + state.offsets.product;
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
                {base + state.offsets.scratch, plan.workspace_bytes()}, stream);
  };

  const moe::Prefetch prefetch{arguments.gate_up.data, state.gate_up_bytes.stride,
                               state.gate_up_bytes.extent / 32 * 16};
  state.kernels.sort({arguments.x, arguments.chosen, rows, places, ends, tokens * top, top,
                      static_cast<int>(problem.experts), hidden, problem.int64_choices, prefetch},
                     stream);
  multiply(state.gate_up, rows, problem.gate_up, arguments.gate_up, product);
  if (!state.fused) {
    state.kernels.gate({product, activated, tokens * top, static_cast<int>(problem.inner),
                        moe::nonlinearity_of(problem.activation), problem.interleaved},
                       stream);
  }
  multiply(state.down, activated, problem.down, arguments.down, rows);
  state.kernels.combine(moe::combine_params(problem, arguments, rows, places), stream);
}

}  // namespace warpwright
