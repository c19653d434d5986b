// Reorders columns. There is nothing to tune.
#pragma once

#include "ops/host_testbed.hpp"
#include "ops/operation.hpp"
#include "ops/reorder/plan.hpp"

namespace warpwright::reorder {

class Testbed final : public ops::HostTestbed {
 public:
  Testbed(const Problem& problem, const gpu::Device& device, measure::Purpose purpose, Stream stream);

  measure::Candidate planned(const PlanOptions& options) override;

 private:
  [[nodiscard]] Arguments arguments(std::byte* block) const;

  Problem problem_;
  Array x_, order_, y_;
};

struct Op {
  using Problem = reorder::Problem;
  using Testbed = reorder::Testbed;
  static constexpr std::string_view kName = "reorder";

  static std::string describe(const Problem& problem);
  static ops::Cost cost(const Problem& problem);
  static std::vector<gpu::KernelSource> shipped_kernels();
  static std::vector<Problem> shipped_problems();
  static std::vector<Problem> benchmark_problems();
};

}  // namespace warpwright::reorder
