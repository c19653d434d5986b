// What a MoeProblem implies. Nothing here needs a GPU.
#pragma once

#include <string>

#include "kernels/moe/params.hpp"
#include "warpwright/moe.hpp"

namespace warpwright::moe {

constexpr std::int64_t kMostExperts = 4096;

// Both throw std::invalid_argument. The second is what sorting and combining need.
void validate(const MoeProblem& problem);
void validate_routing(const MoeProblem& problem);

// A product of `rows` sorted rows with one (n, k) weight of each expert.
GemmProblem expert_product(std::int64_t rows, std::int64_t n, std::int64_t k, std::int64_t experts,
                           DType dtype, const ExpertFormat& format);

// The two that a block runs. If the first has no activation, a kernel of its own applies that.
struct Products {
  GemmProblem gate_up, down;
};

Products products(const MoeProblem& problem);

// In bytes: from one expert's B to the next, and from its first element to past its last.
struct MatrixBytes {
  std::int64_t stride, extent;
};

MatrixBytes matrix_bytes(const GemmProblem& product);

gemm::Nonlinearity nonlinearity_of(Activation gated);

// `rows` are the experts' outputs.
CombineParams combine_params(const MoeProblem& problem, const MoeArguments& arguments, const void* rows,
                             const int* places);

std::string describe(const MoeProblem& problem);

}  // namespace warpwright::moe
