#include "measure/data.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace warpwright::measure {
namespace {

gpu::KernelSource fill_source(int arch) { return utility_source("elementwise", "fill", "FillParams", arch); }
gpu::KernelSource fill_packed_source(int arch) {
  return utility_source("elementwise", "fill_packed", "FillPackedParams", arch);
}
gpu::KernelSource compare_source(int arch) {
  return utility_source("elementwise", "compare", "CompareParams", arch);
}
gpu::KernelSource periodic_source(int arch) {
  return utility_source("periodic", "periodic", "PeriodicParams", arch);
}

}  // namespace

gpu::KernelSource utility_source(const char* header, const char* function, const char* params,
                                 int architecture) {
  const std::string name = fmt::format("warpwright_{}", function);
  return {name,
          fmt::format(R"(#include "kernels/util/{}.cuh"
using namespace warpwright::util;
extern "C" __global__ void __launch_bounds__(kThreads, 2) {}(const {} params) {{ {}(params); }}
)",
                      header, name, params, function),
          architecture};
}

gpu::LaunchShape utility_shape(i64 threads) {
  const i64 blocks = std::clamp<i64>(ceil_div<i64>(threads, util::kThreads), 1, 4096);
  return {.blocks = {static_cast<unsigned>(blocks), 1, 1}, .threads = util::kThreads};
}

std::vector<gpu::KernelSource> data_kernels(int architecture) {
  return {fill_source(architecture), fill_packed_source(architecture), compare_source(architecture),
          periodic_source(architecture)};
}

void fill_normal(const gpu::Device& device, const util::FillParams& params, Stream stream) {
  gpu::Kernel(device, fill_source(device.architecture)).launch(utility_shape(params.count), params, stream);
}

void fill_packed(const gpu::Device& device, const util::FillPackedParams& params, Stream stream) {
  gpu::Kernel(device, fill_packed_source(device.architecture))
      .launch(utility_shape(params.bytes / 2), params, stream);
}

void compare(const gpu::Device& device, const util::CompareParams& params, Stream stream) {
  gpu::Kernel(device, compare_source(device.architecture))
      .launch(utility_shape(params.buffer_elements), params, stream);
}

void repeat_or_compare(const gpu::Device& device, const util::PeriodicParams& params, Stream stream) {
  gpu::Kernel(device, periodic_source(device.architecture))
      .launch(utility_shape(params.count), params, stream);
}

}  // namespace warpwright::measure
