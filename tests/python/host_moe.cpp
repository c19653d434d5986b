// The part of host_core that stands in for the kernels around the experts' products. The plans are the real
// ones.
#include "ops/moe/kernels.hpp"
#include "ops/moe/reference.hpp"

namespace warpwright::moe {

struct Kernels::State {
  DType dtype;
};

Kernels::Kernels(DType dtype, const PlanOptions& /*options*/)
    : state_(std::make_shared<State>(State{dtype})) {}

void Kernels::sort(SortParams params, Stream /*stream*/) const {
  if (params.router.logits != nullptr) choose(params.router, nullptr);
  compute_reference(params);
}

void Kernels::gate(const GateParams& params, Stream /*stream*/) const {
  compute_reference(params, state_->dtype);
}

void Kernels::combine(const CombineParams& params, Stream /*stream*/) const {
  compute_reference(params, state_->dtype);
}

void Kernels::choose(const ChooseParams& params, Stream /*stream*/) const {
  compute_reference(params, state_->dtype);
}

}  // namespace warpwright::moe
