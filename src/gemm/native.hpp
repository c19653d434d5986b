// Launches our kernel.
#pragma once

#include <memory>

#include "gemm/config.hpp"
#include "gemm/runner.hpp"

namespace warpwright::gemm {

// Compiles the kernel if no cubin is found. Throws std::invalid_argument, with the reason, if the config does
// not fit.
std::unique_ptr<Runner> make_native(const GemmConfig& config, const Task& task);

}  // namespace warpwright::gemm
