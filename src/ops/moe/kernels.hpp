// The launches around the two products. Each is dependent, and a graph can capture it.
#pragma once

#include <memory>

#include "kernels/moe/params.hpp"
#include "warpwright/plan.hpp"
#include "warpwright/problem.hpp"

namespace warpwright::moe {

// Cheap to copy, and safe to launch from several threads. It checks nothing, and every size is above 0.
class Kernels {
 public:
  // May load or compile them. Of the options, `device` and `sm_limit` matter.
  Kernels(DType dtype, const PlanOptions& options);

  // It decides whether to prefetch, and whether a router needs a launch of its own.
  void sort(SortParams params, Stream stream) const;
  void gate(const GateParams& params, Stream stream) const;
  void combine(const CombineParams& params, Stream stream) const;
  void choose(const ChooseParams& params, Stream stream) const;

 private:
  struct State;

  std::shared_ptr<const State> state_;
};

}  // namespace warpwright::moe
