// The products that an accelerated model's `generate` asks for. `test_tuned_calls.py` compares them with a
// running one.
#pragma once

#include <vector>

#include "apps/workload/model.hpp"

namespace warpwright {

// Whether `generate` replays a captured step, and does not run the plain loop.
bool has_decode_step(const Model& model, const ShapeOptions& options);

// The length of a single prompt, as `_generate/prefill.py` pads it.
std::int64_t padded_prompt(std::int64_t tokens);

// For a batch of `tokens` sequences, and for one prompt of that length. None without a decode step.
std::vector<AcceleratedCall> generate_calls(const Model& model, const Linear& linear, std::int64_t tokens,
                                            const ShapeOptions& options);

}  // namespace warpwright
