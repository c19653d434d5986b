// Tells the scaling of a product from the shapes of its scales.
#pragma once

#include <optional>

#include "tensor.hpp"
#include "warpwright/gemm.hpp"

namespace warpwright::python {

struct ProductScales {
  Scaling scaling;
  Scales a, b;
};

// `problem` has its sizes and experts. Empty if the leading axes of x's scales cannot be read as one. Throws
// std::invalid_argument, with the shapes expected, if no scaling fits.
std::optional<ProductScales> read_scales(const GemmProblem& problem, Sizes x_shape, const TensorView& x_scale,
                                         const TensorView& weight_scale);

// The same for the weights of experts, where x has no scales. Empty if no scaling fits.
std::optional<ProductScales> read_expert_scales(std::int64_t experts, std::int64_t n, std::int64_t k,
                                                const TensorView& scale);

}  // namespace warpwright::python
