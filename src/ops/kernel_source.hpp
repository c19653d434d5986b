// The translation unit of one of an operation's kernels.
#pragma once

#include <fmt/format.h>

#include <string_view>

#include "gpu/compiler.hpp"

namespace warpwright::ops {

// The kernel `name` passes its `params` to `function` of kernels/<operation>/<operation>.cuh.
inline gpu::KernelSource kernel_source(std::string_view operation, std::string_view name,
                                       std::string_view launch_bounds, std::string_view function,
                                       std::string_view params = "Params") {
  return {std::string(name), fmt::format(R"(#include "kernels/{0}/{0}.cuh"
using namespace warpwright;
using namespace warpwright::{0};
extern "C" __global__ void __launch_bounds__({1}) {2}(const __grid_constant__ {4} params) {{
  {3}(params);
}}
)",
                                         operation, launch_bounds, name, function, params)};
}

}  // namespace warpwright::ops
