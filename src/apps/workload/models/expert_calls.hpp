// The products that `warpwright.moe` asks for in an accelerated model. `test_tuned_calls.py` compares them
// with a running one.
#pragma once

#include <optional>
#include <vector>

#include "apps/workload/model.hpp"
#include "warpwright/moe.hpp"

namespace warpwright {

// The layer's experts as transformers holds them. Nothing if `moe` has no such block.
std::optional<MoeProblem> expert_block(const Model& model, const Layer& layer, std::int64_t tokens,
                                       const ShapeOptions& options);

// Those of `linear`, which is one of the two weights of the layer's experts. None if `moe` has no such block.
std::vector<AcceleratedCall> expert_calls(const Model& model, const Layer& layer, const Linear& linear,
                                          std::int64_t tokens, const ShapeOptions& options);

}  // namespace warpwright
