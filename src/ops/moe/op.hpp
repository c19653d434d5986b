// The block of experts. Its products are tuned as any others, and the rest has nothing to tune.
#pragma once

#include "ops/host_testbed.hpp"
#include "ops/moe/problem.hpp"
#include "ops/operation.hpp"

namespace warpwright::moe {

// For 16-bit weights with no gaps.
class Testbed final : public ops::HostTestbed {
 public:
  // For checking, the routing is uneven, has repeats and choices of no expert, and y has both addends. A
  // router then runs too, where it takes the sizes.
  Testbed(const MoeProblem& problem, const gpu::Device& device, measure::Purpose purpose, Stream stream);

  measure::Candidate planned(const PlanOptions& options) override;

 private:
  [[nodiscard]] MoeArguments arguments(std::byte* block) const;
  [[nodiscard]] ChooseParams router(std::byte* block) const;

  MoeProblem problem_;
  bool checks_;
  Array x_, chosen_, shares_, gate_up_, down_, gate_up_bias_, down_bias_, y_, shared_, logits_;
  Array routed_, routed_shares_;
  std::vector<gpu::Buffer> workspaces_;  // one for each candidate
};

struct Op {
  using Problem = MoeProblem;
  using Testbed = moe::Testbed;
  static constexpr std::string_view kName = "moe";

  static std::string describe(const Problem& problem) { return moe::describe(problem); }
  static ops::Cost cost(const Problem& problem);
  static std::vector<gpu::KernelSource> shipped_kernels();
  static std::vector<Problem> shipped_problems();
  static std::vector<Problem> benchmark_problems();
};

}  // namespace warpwright::moe
