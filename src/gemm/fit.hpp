// Whether our kernel can run something, asked before anything is compiled or launched. Needs no GPU.
#pragma once

#include <optional>
#include <string>

#include "gemm/config.hpp"
#include "warpwright/gemm.hpp"

namespace warpwright::gemm {

// Why no config at all can run the task: its device, types or strides. Nothing if some can.
std::optional<std::string> why_not_native(const Task& task);

// Why this config cannot, and what to change. Nothing if it can.
std::optional<std::string> why_unfit(const GemmConfig& config, const Task& task);

// The same question, for a task that is known to be native, without the cost of a sentence.
bool fits(const GemmConfig& config, const Task& task);

// The largest power of two, up to 16, that divides every address.
int pointer_alignment(const GemmArguments& arguments);

constexpr int kNativeAlignment = 16;

}  // namespace warpwright::gemm
