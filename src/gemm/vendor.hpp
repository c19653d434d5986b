// Any problem on cuBLASLt: in one call where it has the operation, and otherwise in several.
#pragma once

#include <memory>
#include <vector>

#include "gemm/cublaslt.hpp"

namespace warpwright::gemm {

// The algorithms that run the whole task in one call, on aligned pointers. Empty if it takes several.
std::vector<LtAlgorithm> vendor_algorithms(const Task& task);

// What the library's heuristic picks, for pointers that are aligned to `alignment` bytes.
std::unique_ptr<Runner> make_vendor_default(const Task& task, int alignment);

}  // namespace warpwright::gemm
