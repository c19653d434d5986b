// Whether our kernel can run something, asked before anything is compiled or launched. Needs no GPU.
#pragma once

#include <optional>
#include <string>

#include "ops/gemm/sm90/config.hpp"
#include "warpwright/gemm.hpp"

namespace warpwright::gemm {

// Why no config at all can run the task: its device, types or strides. Nothing if some can.
std::optional<std::string> why_not_native(const Task& task);

// Why this config cannot, and what to change. Nothing if it can.
std::optional<std::string> why_unfit(const GemmConfig& config, const Task& task);

// The same question, for a task that is known to be native, without the cost of a sentence.
bool fits(const GemmConfig& config, const Task& task);

// The registers that each thread of a consumer has for its main loop.
int most_loop_registers(const Tiling& tiling, const Operands& operands);

// A tile's K is this, or twice or four times as much.
int least_tile_k(const Operands& operands);

// What a tile's columns must be a multiple of, if it has about so many.
int column_step(const Operands& operands, std::int64_t cols);

// The largest power of two, up to 16, that divides every address.
int pointer_alignment(const GemmArguments& arguments);

constexpr int kNativeAlignment = 16;

}  // namespace warpwright::gemm
