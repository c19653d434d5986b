// A block of experts that takes its routing from a router's logits.
#pragma once

#include <cstdint>
#include <memory>

#include "warpwright/moe.hpp"

namespace warpwright::moe {

// A token's choices are the `top` largest of a softmax in fp32, in falling order and the lowest of equals
// first. A NaN counts as the largest.
struct RoutedProblem {
  MoeProblem block;          // of up to 1024 experts and 32 choices, with int32 choices and fp32 shares
  bool renormalize = false;  // the shares add up to 1, as in a softmax over the chosen alone

  bool operator==(const RoutedProblem&) const = default;
};

struct RoutedArguments {
  MoeArguments block;            // without `chosen` and `shares`
  const void* logits = nullptr;  // (tokens, experts), of the block's type
  std::int64_t row_stride = 0;   // of the logits, in elements
};

// Cheap to copy, and safe to launch from several threads.
class RoutedPlan {
 public:
  explicit RoutedPlan(const RoutedProblem& problem, const PlanOptions& options = {});

  [[nodiscard]] std::size_t workspace_bytes() const;
  void launch(const RoutedArguments& arguments, Workspace workspace, Stream stream) const;

 private:
  std::shared_ptr<const MoePlan::State> state_;
  bool renormalize_;
};

}  // namespace warpwright::moe
