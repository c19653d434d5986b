// Launches the utility kernels of kernels/util.
#pragma once

#include <vector>

#include "gpu/kernel.hpp"
#include "kernels/util/params.hpp"
#include "ops/gemm/problem.hpp"
#include "warpwright/gemm.hpp"

namespace warpwright::gemm {

// With those that a testbed needs.
std::vector<gpu::KernelSource> utility_kernels(int architecture);

util::View view_of(const void* data, DType dtype, const Storage& stored, bool transposed = false);

// Everything after the product: scales, bias, activation and addend.
class Finisher {
 public:
  explicit Finisher(const gpu::Device& device);
  void launch(const util::FinishParams& params, Stream stream) const;

  // For the whole output, with a product of zero.
  static util::FinishParams params_for(const GemmProblem& problem, const GemmArguments& arguments);

 private:
  gpu::Kernel kernel_;
};

// Copies scales into another layout.
class Gatherer {
 public:
  explicit Gatherer(const gpu::Device& device);
  void launch(const util::GatherParams& params, Stream stream) const;

 private:
  gpu::Kernel kernel_;
};

void fill_packed(const gpu::Device& device, const util::FillPackedParams& params, Stream stream);
void compute_reference(const gpu::Device& device, const util::ReferenceParams& params, Stream stream);

}  // namespace warpwright::gemm
