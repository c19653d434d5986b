// The packing plan of host_core.cpp's stand-in for the library.
#include "ops/pack/reference.hpp"

namespace warpwright {

struct PackPlan::State {
  PackProblem problem;
};

PackPlan::PackPlan(const PackProblem& problem, const PlanOptions& /*options*/)
    : state_(std::make_shared<State>(State{problem})) {
  pack::validate(problem);
}

void PackPlan::pack(const FourBitArrays<const void>& from, void* packed, Stream /*stream*/) const {
  pack::validate(state_->problem, from, packed);
  pack::pack_on_host(state_->problem, from, packed);
}

void PackPlan::unpack(const void* packed, const FourBitArrays<void>& to, Stream /*stream*/) const {
  pack::validate(state_->problem, to, packed);
  pack::unpack_on_host(state_->problem, packed, to);
}

void PackPlan::widen(const void* packed, std::int64_t first_row, std::int64_t rows, DType dtype, void* to,
                     Stream /*stream*/) const {
  pack::validate_widening(state_->problem, first_row, rows, dtype);
  pack::widen_on_host(state_->problem, packed, first_row, rows, dtype, to);
}

}  // namespace warpwright
