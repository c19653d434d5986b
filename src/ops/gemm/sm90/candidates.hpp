// The configs worth considering for a task. Needs no GPU.
#pragma once

#include <vector>

#include "ops/gemm/sm90/config.hpp"

namespace warpwright::gemm {

enum class Kept : std::uint8_t { near_the_best, of_every_schedule };  // by the cost model

// Every one fits. Widths come from the problem: the narrowest that need each of the fewest numbers of waves.
// Empty if our kernels cannot take the task.
std::vector<GemmConfig> candidates(const Task& task, Kept kept = Kept::near_the_best);

// The tiling under its usual schedule and launch settings for this task. It may not fit.
GemmConfig usual_config(const Tiling& tiling, const Task& task);

// The same kernel under other launch settings, which cost no compilation. Every one fits.
std::vector<GemmConfig> launch_variants(const GemmConfig& config, const Task& task);

// Gives the tiling as many stages as `smem_bytes` holds, and the tile_k that suits so many.
Tiling with_most_stages(Tiling tiling, const Operands& operands, int smem_bytes);

}  // namespace warpwright::gemm
