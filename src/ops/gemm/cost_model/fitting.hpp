// The cost model against measured times: how good it is, and the constants that make it best.
#pragma once

#include <functional>
#include <vector>

#include "ops/gemm/cost_model/peaks.hpp"
#include "ops/gemm/sm90/config.hpp"

namespace warpwright::cost_model {

// Configs that were timed against each other on one task.
struct Sample {
  gemm::Task task;
  std::vector<gemm::GemmConfig> configs;
  std::vector<double> times_us;
  bool sustained = false;  // each was timed alone for long, and not in short turns
};

// Means over samples. A share is the best time of all over the best time among the picks.
struct Accuracy {
  double first_pick = 0;
  double worst_first_pick = 1;
  double top_eight = 0;
  double time_error = 0;  // |predicted / measured - 1|, over every config
};

using Predictor = std::function<double(const gemm::GemmConfig&, const Sample&)>;
using PeaksOf = std::function<Peaks(const gpu::Device&)>;

inline PeaksOf always(const Peaks& peaks) {
  return [peaks](const gpu::Device& /*device*/) { return peaks; };
}

Predictor predictor_for(const PeaksOf& peaks_of);
Accuracy accuracy(const std::vector<Sample>& samples, const Predictor& predict_us);

// Moves the group's constants, alike for every card. Starts from those of the first sample's card, and stays
// near them where the samples say little.
Constants fit_constants(const std::vector<Sample>& samples, const PeaksOf& peaks_of, ConstantGroup group);

}  // namespace warpwright::cost_model
