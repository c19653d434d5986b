// A cost model's prediction for one product, explained.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "warpwright/problem.hpp"

namespace warpwright {

struct EstimateRequest {
  GemmProblem problem;
  std::string gpu;
  // The classic model defaults what is unset.
  std::optional<std::array<int, 3>> tile;
  std::optional<int> split_k;
  std::optional<int> warps;
  std::optional<int> stages;
};

struct EstimateReport {
  std::string text;
  std::string json;
};

EstimateReport explain_classic(const EstimateRequest& request);

}  // namespace warpwright
