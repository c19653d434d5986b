// The part of host_core that stands in for a decode step's other operations: their references, and no graph.
#include "ops/attention/reference.hpp"
#include "ops/norm/reference.hpp"
#include "ops/reorder/plan.hpp"
#include "ops/sampling/reference.hpp"
#include "replay.hpp"

namespace warpwright {

python::Launch python::captured(int /*device*/, const Launch& launch) { return launch; }

struct NormPlan::State : NormProblem {};
struct AttentionPlan::State : AttentionProblem {};
struct SamplingPlan::State : SamplingProblem {};
struct reorder::Plan::State : Problem {};

NormPlan::NormPlan(const NormProblem& problem, const PlanOptions& /*options*/)
    : state_(std::make_shared<State>(State{problem})) {}
AttentionPlan::AttentionPlan(const AttentionProblem& problem, const PlanOptions& /*options*/)
    : state_(std::make_shared<State>(State{problem})) {}
SamplingPlan::SamplingPlan(const SamplingProblem& problem, const PlanOptions& /*options*/)
    : state_(std::make_shared<State>(State{problem})) {}
reorder::Plan::Plan(const Problem& problem, const PlanOptions& /*options*/)
    : state_(std::make_shared<State>(State{problem})) {}

void reorder::Plan::launch(const Arguments& arguments, Stream /*stream*/) const {
  compute_reference(*state_, arguments);
}

void NormPlan::launch(const NormArguments& arguments, Stream /*stream*/) const {
  norm::compute_reference(*state_, arguments);
}

void AttentionPlan::append(const AttentionArguments& arguments, Stream /*stream*/) const {
  attention::Reference(*state_, arguments).append();
}

void AttentionPlan::launch(const AttentionArguments& arguments, Stream stream) const {
  append(arguments, stream);
  attention::Reference(*state_, arguments).attend();
}

void SamplingPlan::launch(const SamplingArguments& arguments, Stream /*stream*/) const {
  sampling::compute_reference(*state_, arguments);
}

}  // namespace warpwright
