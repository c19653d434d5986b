// From a router's logits to the routing that a MoePlan takes.
#pragma once

#include <cstdint>
#include <memory>

#include "warpwright/plan.hpp"
#include "warpwright/problem.hpp"

namespace warpwright::moe {

// A softmax in fp32 over all the experts, and its `top` largest, in falling order and the lowest of equals
// first. A NaN counts as the largest.
struct ChooseProblem {
  std::int64_t tokens = 0;
  std::int64_t experts = 0;   // up to 1024
  std::int64_t top = 0;       // up to 32
  DType dtype = DType::bf16;  // or fp16
  bool renormalize = false;   // the shares add up to 1, as in a softmax over the chosen alone
  bool round = false;         // each share is rounded to `dtype`

  bool operator==(const ChooseProblem&) const = default;
};

struct ChooseArguments {
  const void* logits = nullptr;    // (tokens, experts)
  std::int64_t row_stride = 0;     // of the logits, in elements
  std::int32_t* chosen = nullptr;  // (tokens, top)
  float* shares = nullptr;         // (tokens, top)
};

class Kernels;

// Cheap to copy, and safe to launch from several threads.
class ChoosePlan {
 public:
  explicit ChoosePlan(const ChooseProblem& problem, const PlanOptions& options = {});

  // Queues one kernel, which a graph can capture.
  void launch(const ChooseArguments& arguments, Stream stream) const;

 private:
  ChooseProblem problem_;
  std::shared_ptr<const Kernels> kernels_;
};

}  // namespace warpwright::moe
