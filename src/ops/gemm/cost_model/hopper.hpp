// Predicts the time of our kernel under a config. Needs no GPU.
#pragma once

#include <string_view>
#include <vector>

#include "ops/gemm/cost_model/peaks.hpp"
#include "ops/gemm/sm90/config.hpp"

namespace warpwright::cost_model {

struct Prediction {
  double time_us = 0;          // at the config's own clock, if the product is_sustained
  double shared_clock_us = 0;  // in short turns with others: the sum of the terms
  std::string_view bound;      // the slowest of the main loop's terms

  double waves = 0;  // tiles that the busiest SM computes
  double fill = 0;   // useful share of the tensor work that those waves have room for

  // The main loop takes about as long as the slowest of these.
  double tensor_us = 0;   // at the clock that the power limit leaves
  double smem_us = 0;     // shared memory's reads and writes
  double l2_us = 0;       // what all SMs, or the busiest, ask of the L2 after multicast
  double latency_us = 0;  // too few stages to cover the trip to memory, or steps too thin
  double hbm_us = 0;

  // These come on top.
  double prologue_us = 0;   // launch, and the first loads
  double reduction_us = 0;  // of a divided K
  double epilogue_us = 0;   // what is not hidden under another tile's main loop
};

// What holds for every config of one task. The task and the peaks must outlive it.
struct Model {
  Model(const gemm::Task& for_task, const Peaks& card);

  // For a config that fits.
  [[nodiscard]] Prediction predict(const gemm::GemmConfig& config) const;

  // The tensor cores' time for whole waves of these tiles: no schedule but stream-K's beats it.
  [[nodiscard]] double least_us(const gemm::Tiling& tiling, std::int64_t patches,
                                std::int64_t capacity) const;

  const gemm::Task& task;
  const Peaks& peaks;
  gemm::Operands operands;
  double bytes;
  double work;  // in 16-bit FLOP that take as long
  double mhz;   // what the power limit leaves
};

Prediction predict(const gemm::GemmConfig& config, const gemm::Task& task, const Peaks& peaks);

struct Ranked {
  gemm::GemmConfig config;
  Prediction prediction;
};

// Fastest first. Ties keep their order.
std::vector<Ranked> rank(const std::vector<gemm::GemmConfig>& configs, const gemm::Task& task,
                         const Peaks& peaks);

// Of a small product with a constant B: the configs that load all of it while the previous kernel runs, and
// leave a quarter of the SMs for the next to do so. What remains is their multiplying, so the quickest at
// that come first.
std::vector<gemm::GemmConfig> rank_preloaded(const std::vector<gemm::GemmConfig>& configs,
                                             const gemm::Task& task);

}  // namespace warpwright::cost_model
