// Brings the scales of an FP8 product into the one layout that cuBLASLt reads.
#pragma once

#include <cstddef>

#include "gemm/config.hpp"
#include "gemm/plain.hpp"

namespace warpwright::gemm {

constexpr std::size_t kWorkspaceAlignment = 256;

// The workspace that copies of both operands' scales take. 0 unless the product is in FP8.
std::size_t scale_copy_bytes(const GemmProblem& problem);

// For a batch of one.
class LtScales {
 public:
  explicit LtScales(const Task& task);

  struct Pointers {
    const float *a, *b;
  };

  // The caller's own scales where the library can read them, and otherwise copies, which this queues.
  // Null scales stay null.
  [[nodiscard]] Pointers prepare(const GemmArguments& arguments, void* workspace, Stream stream) const;

 private:
  GemmProblem problem_;
  Gatherer gatherer_;
};

}  // namespace warpwright::gemm
