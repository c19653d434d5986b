// Compiles, checks and races the candidates for one product.
#pragma once

#include <vector>

#include "bench/lineup.hpp"
#include "bench/nvml.hpp"
#include "bench/recipe.hpp"
#include "bench/timers.hpp"
#include "report/run.hpp"

namespace warpwright::bench {

struct Measured {
  Race race;
  std::vector<Recipe> recipes;  // one for each of its rows
};

// Throws gpu::OutOfMemory if the operands do not fit.
Measured measure_gemm(const gemm::Task& task, const Selection& selection, Timer timer, int repeats,
                      const CardMonitor& monitor);

std::string gemm_method(Timer timer, int repeats);

}  // namespace warpwright::bench
