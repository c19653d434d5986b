#include <limits>
#include <random>

#include "ops/moe/kernels.hpp"
#include "ops/moe/op.hpp"
#include "ops/moe/reference.hpp"

namespace warpwright::moe {
namespace {

// Half go to one expert, an eighth to none, and no odd expert takes any.
std::vector<std::int64_t> uneven_choices(const MoeProblem& problem) {
  const std::int64_t far = problem.int64_choices ? std::int64_t{1} << 32 : std::numeric_limits<int>::min();
  const std::array<std::int64_t, 3> outside{-1, problem.experts, far};
  std::mt19937 random(problem.tokens);
  std::vector<std::int64_t> choices(problem.tokens * problem.top);
  for (std::int64_t& choice : choices) {
    const auto kind = random() % 8;
    choice = kind < 4 ? problem.experts - 1 : static_cast<std::int64_t>(random() % problem.experts / 2 * 2);
    if (kind == 7) choice = outside.at(random() % outside.size());
  }
  return choices;
}

std::vector<std::int64_t> even_choices(const MoeProblem& problem) {
  std::vector<std::int64_t> choices(problem.tokens * problem.top);
  for (std::int64_t pair = 0; std::int64_t& choice : choices) choice = pair++ % problem.experts;
  return choices;
}

// One row's product with an expert's (n, k) weight.
std::vector<double> times_weight(const std::vector<double>& row, std::int64_t n, std::int64_t expert,
                                 const ExpertFormat& format, const ExpertWeights& weights, DType dtype) {
  const std::int64_t k = std::ssize(row);
  std::vector<double> product(n);
  for (std::int64_t i = 0; i < n; ++i) {
    double sum = format.bias ? load_number(weights.bias, expert * n + i, dtype) : 0;
    for (std::int64_t j = 0; j < k; ++j)
      sum += row[j] *
             load_number(weights.data, expert * n * k + (format.transposed ? j * n + i : i * k + j), dtype);
    product[i] = sum;
  }
  return product;
}

// By the definition, with no sort.
void compute_block(const MoeProblem& problem, const MoeArguments& arguments,
                   const std::vector<std::int64_t>& choices) {
  const std::int64_t hidden = problem.hidden;
  const std::int64_t inner = problem.inner;
  const DType dtype = problem.dtype;
  std::vector<u16> outputs(choices.size() * hidden);
  std::vector<int> places(choices.size(), -1);
  for (int pair = 0; pair < std::ssize(choices); ++pair) {
    const std::int64_t expert = choices[pair];
    if (expert < 0 || expert >= problem.experts) continue;
    std::vector<double> row(hidden);
    for (std::int64_t i = 0; i < hidden; ++i)
      row[i] = load_number(arguments.x, pair / problem.top * hidden + i, dtype);
    const auto product = times_weight(row, 2 * inner, expert, problem.gate_up, arguments.gate_up, dtype);
    row.resize(inner);
    for (std::int64_t i = 0; i < inner; ++i) {
      row[i] = gated(nonlinearity_of(problem.activation), product[problem.interleaved ? 2 * i : i],
                     product[problem.interleaved ? 2 * i + 1 : inner + i]);
    }
    row = times_weight(row, hidden, expert, problem.down, arguments.down, dtype);
    for (std::int64_t i = 0; i < hidden; ++i)
      store_number(outputs.data(), pair * hidden + i, dtype, static_cast<float>(row[i]));
    places[pair] = pair;
  }
  compute_reference(combine_params(problem, arguments, outputs.data(), places.data()), dtype);
}

bool can_choose(const MoeProblem& problem) {
  return problem.experts <= kMostRouted &&
         problem.top <= std::min<std::int64_t>(problem.experts, kMostChosen);
}

}  // namespace

Testbed::Testbed(const MoeProblem& problem, const gpu::Device& device, measure::Purpose purpose,
                 Stream stream)
    : problem_(problem), checks_(purpose == measure::Purpose::checking) {
  validate(problem);
  for (const ExpertFormat& format : {problem.gate_up, problem.down}) {
    if (format != ExpertFormat{.transposed = format.transposed, .bias = format.bias})
      throw std::invalid_argument("the testbed of a block takes 16-bit weights with no gaps");
  }
  const DType dtype = problem.dtype;
  const std::int64_t pairs = problem.tokens * problem.top;
  const std::int64_t values = problem.tokens * problem.hidden;
  const auto add_weight = [&](std::int64_t n, std::int64_t k) {
    return add_normal(problem.experts * n * k, dtype, 1 / std::sqrt(static_cast<float>(k)));
  };
  const std::vector<std::int64_t> choices = checks_ ? uneven_choices(problem) : even_choices(problem);
  const float share = 1 / static_cast<float>(problem.top);
  x_ = add_normal(values, dtype);
  chosen_ = problem.int64_choices ? add_values(choices)
                                  : add_values(std::vector<int>(choices.begin(), choices.end()));
  shares_ = add_normal(pairs, problem.share_dtype, share / 2, share);
  gate_up_ = add_weight(2 * problem.inner, problem.hidden);
  down_ = add_weight(problem.hidden, problem.inner);
  gate_up_bias_ = add_normal(problem.experts * 2 * problem.inner, dtype, 0.5F);
  down_bias_ = add_normal(problem.experts * problem.hidden, dtype, 0.5F);
  y_ = checks_ ? add_normal(values, dtype) : add_array(values, 2);
  expect_rounded("y", y_, dtype, 16);
  if (checks_) {
    shared_ = add_normal(values, dtype);
    logits_ = add_normal(problem.tokens * (problem.experts + 1), dtype);  // the last is the shared expert's
    routed_ = add_array(pairs, 4);
    routed_shares_ = add_array(pairs, 4);
    expect_rounded("the chosen shares", routed_shares_, DType::fp32, 16);
  }
  start(
      [&](std::byte* block) {
        compute_block(problem, arguments(block), choices);
        if (!checks_ || !can_choose(problem)) return;
        compute_reference(router(block), dtype);
      },
      device, purpose, stream);
}

MoeArguments Testbed::arguments(std::byte* block) const {
  MoeArguments arguments{x_.in(block),
                         chosen_.in(block),
                         shares_.in(block),
                         {gate_up_.in(block), gate_up_bias_.in(block)},
                         {down_.in(block), down_bias_.in(block)},
                         y_.in(block)};
  if (checks_) {
    arguments.addend = arguments.y;
    arguments.shared = shared_.in(block);
    arguments.shared_logits = logits_.in<u16>(block) + problem_.experts;
    arguments.shared_logit_stride = problem_.experts + 1;
  }
  return arguments;
}

ChooseParams Testbed::router(std::byte* block) const {
  return {logits_.in(block),
          problem_.experts + 1,
          routed_.in<int>(block),
          routed_shares_.in<float>(block),
          static_cast<int>(problem_.tokens),
          static_cast<int>(problem_.experts),
          static_cast<int>(problem_.top),
          true};
}

measure::Candidate Testbed::planned(const PlanOptions& options) {
  const MoePlan plan(problem_, options);
  const Workspace workspace{workspaces_.emplace_back(plan.workspace_bytes()).data(), plan.workspace_bytes()};
  const Kernels kernels(problem_.dtype, options);
  return measure::ready_candidate("moe", [this, plan, kernels, workspace](int index, Stream stream) {
    std::byte* const data = block(index);
    if (checks_ && can_choose(problem_)) kernels.choose(router(data), stream);
    plan.launch(arguments(data), workspace, stream);
  });
}

}  // namespace warpwright::moe
