// The products of weights that `warpwright.from_pretrained` keeps in 4 or 8 bits.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "apps/workload/model.hpp"
#include "warpwright/moe.hpp"

namespace warpwright {

// Of a weight whose rows are `depth` long. Nothing if the kernels do not read it.
std::optional<ExpertFormat> served_format(const NarrowWeight& weight, std::int64_t depth);

// `wide` with its weight in that format. With `casts`, the rows beside an FP8 weight are FP8 too.
GemmProblem narrow_product(GemmProblem wide, const ExpertFormat& format, bool casts);

// The products that add up to the input's gradient, with a slab of the weight widened for each.
std::vector<GemmProblem> slab_gradients(const GemmProblem& wide);

// What each module of a narrow linear calls: nothing is fused outside `generate`.
std::vector<AcceleratedCall> narrow_calls(const Linear& linear, const NarrowWeight& weight,
                                          const GemmProblem& wide, const ShapeOptions& options);

}  // namespace warpwright
