// The products that the plug-in for vLLM asks for. `tests/vllm/test_tuning.py` compares them with a running
// one.
#pragma once

#include <cstdint>
#include <vector>

#include "apps/workload/model.hpp"

namespace warpwright {

// Those for which vLLM captures a graph by default, and one for the longer steps of a prompt.
std::vector<std::int64_t> vllm_token_counts();

// Of one rank, at each of `options.vllm_tokens`. `layer` is null for a linear outside the layers.
std::vector<AcceleratedCall> vllm_calls(const Model& model, const Layer* layer, const Linear& linear,
                                        const ShapeOptions& options);

}  // namespace warpwright
