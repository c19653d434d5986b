// Fills scratch data and compares results, on the GPU.
#pragma once

#include <vector>

#include "gpu/kernel.hpp"
#include "kernels/util/params.hpp"

namespace warpwright::measure {

// The kernel that runs `function` of a header in kernels/util. It strides over its work, so any grid will do.
gpu::KernelSource utility_source(const char* header, const char* function, const char* params,
                                 int architecture);
gpu::LaunchShape utility_shape(i64 threads);

// Those of the functions below.
std::vector<gpu::KernelSource> data_kernels(int architecture);

void fill_normal(const gpu::Device& device, const util::FillParams& params, Stream stream);
void compare(const gpu::Device& device, const util::CompareParams& params, Stream stream);
void repeat_or_compare(const gpu::Device& device, const util::PeriodicParams& params, Stream stream);

}  // namespace warpwright::measure
