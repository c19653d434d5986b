#include <numeric>
#include <random>

#include "ops/reorder/op.hpp"

namespace warpwright::reorder {

Testbed::Testbed(const Problem& problem, const gpu::Device& device, measure::Purpose purpose, Stream stream)
    : problem_(problem) {
  std::vector<std::int32_t> order(problem.width);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, std::mt19937(order.size()));
  x_ = add_normal(problem.rows * problem.width, DType::fp16);
  order_ = add_values(order);
  y_ = add_array(problem.rows * problem.width, 2);
  start([&](std::byte* block) { compute_reference(problem, arguments(block)); }, device, purpose, stream);
}

Arguments Testbed::arguments(std::byte* block) const {
  return {x_.in(block), order_.in<std::int32_t>(block), y_.in(block)};
}

measure::Candidate Testbed::planned(const PlanOptions& options) {
  return measure::ready_candidate("reorder",
                                  [this, plan = Plan(problem_, options)](int index, Stream stream) {
                                    plan.launch(arguments(block(index)), stream);
                                  });
}

}  // namespace warpwright::reorder
