#include "ops/gemm/utility.hpp"

#include <algorithm>

#include "measure/data.hpp"
#include "ops/gemm/sm90/config.hpp"

namespace warpwright::gemm {
namespace {

using measure::utility_shape;
using measure::utility_source;

gpu::KernelSource finish_source(int arch) {
  return utility_source("elementwise", "finish", "FinishParams", arch);
}
gpu::KernelSource gather_source(int arch) {
  return utility_source("elementwise", "gather", "GatherParams", arch);
}
gpu::KernelSource fill_packed_source(int arch) {
  return utility_source("elementwise", "fill_packed", "FillPackedParams", arch);
}
gpu::KernelSource reference_source(int arch) {
  return utility_source("reference", "reference", "ReferenceParams", arch);
}

}  // namespace

std::vector<gpu::KernelSource> utility_kernels(int architecture) {
  std::vector<gpu::KernelSource> sources = measure::data_kernels(architecture);
  sources.insert(sources.begin(), {reference_source(architecture), finish_source(architecture),
                                   gather_source(architecture), fill_packed_source(architecture)});
  return sources;
}

util::View view_of(const void* data, DType dtype, const Storage& stored, bool transposed) {
  return {const_cast<void*>(data), element_of(dtype), stored.batch_stride, transposed ? 1 : stored.row_stride,
          transposed ? stored.row_stride : 1};
}

Finisher::Finisher(const gpu::Device& device) : kernel_(device, finish_source(device.architecture)) {}

void Finisher::launch(const util::FinishParams& params, Stream stream) const {
  kernel_.launch(utility_shape(params.extents.count()), params, stream);
}

util::FinishParams Finisher::params_for(const GemmProblem& problem, const GemmArguments& arguments) {
  const DType type = output_type(problem);
  const bool adds = problem.addend && arguments.beta != 0;
  return {.addend = view_of(adds ? arguments.c : nullptr, type, storage_c(problem)),
          .out = view_of(arguments.d, type, storage_d(problem)),
          .bias = problem.bias ? arguments.bias : nullptr,
          .extents = {problem.batch, problem.m, output_columns(problem)},
          .epilogue = epilogue_of(problem),
          .beta = adds ? arguments.beta : 0};
}

Gatherer::Gatherer(const gpu::Device& device) : kernel_(device, gather_source(device.architecture)) {}

void Gatherer::launch(const util::GatherParams& params, Stream stream) const {
  const i64 most = std::max(params.a.runs * params.a.pitch, params.b.runs * params.b.pitch);
  kernel_.launch(utility_shape(most), params, stream);
}

void fill_packed(const gpu::Device& device, const util::FillPackedParams& params, Stream stream) {
  gpu::Kernel(device, fill_packed_source(device.architecture))
      .launch(utility_shape(params.bytes / 2), params, stream);
}

void compute_reference(const gpu::Device& device, const util::ReferenceParams& params, Stream stream) {
  const util::Extents& out = params.extents;
  const i64 tiles = out.batch * ceil_div<i64>(out.rows, util::kReferenceTile) *
                    ceil_div<i64>(out.columns, util::kReferenceTile);
  gpu::Kernel(device, reference_source(device.architecture))
      .launch(utility_shape(tiles * util::kThreads), params, stream);
}

}  // namespace warpwright::gemm
