// Puts 4-bit weights in the order that products read, and takes them out again. Hopper GPUs only.
// That order may change with any release, so store the published one.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "warpwright/export.hpp"
#include "warpwright/plan.hpp"
#include "warpwright/problem.hpp"

namespace warpwright {

/// `batch` matrices, such as experts, of n rows by k. k is even, and a multiple of the group.
struct PackProblem {
  std::int64_t n = 0;
  std::int64_t k = 0;
  std::int64_t batch = 1;
  Packing packing{PackedFormat::int4};

  bool operator==(const PackProblem&) const = default;
};

/// A weight in the published order: contiguous arrays on the device.
template <class Data>
struct FourBitArrays {
  Data* codes = nullptr;   ///< (batch, n, k / 2) bytes. The even element is in the low four bits
  Data* scales = nullptr;  ///< (batch, n, k / group) of `scale_dtype`, or for MXFP4 (batch, n, k / 32) bytes
  Data* zeros = nullptr;   ///< for int4, a byte from 0 to 15 for each scale. If absent, all are 8
};

/// Cheap to copy, and safe to launch from several threads. Each call queues one kernel, which a graph can
/// capture. `packed` starts on 16 bytes. No value is checked: see docs/low-precision.md for the scales that
/// a product can take.
class WARPWRIGHT_API PackPlan {
 public:
  /// May load or compile kernels. Of the options, only `device` matters.
  explicit PackPlan(const PackProblem& problem, const PlanOptions& options = {});

  /// Of all the matrices.
  [[nodiscard]] std::size_t packed_bytes() const;

  /// `packed` is then the B of a `GemmProblem` with the same `packing`.
  void pack(const FourBitArrays<const void>& from, void* packed, Stream stream) const;

  /// Gives back what was packed, bit for bit.
  void unpack(const void* packed, const FourBitArrays<void>& to, Stream stream) const;

  /// Writes `rows` rows of each matrix, from a multiple of 16, in bf16 or fp16. Each value is rounded once.
  /// `to` starts on 16 bytes and is (batch, rows, k rounded up to 8). The columns past k mean nothing.
  void widen(const void* packed, std::int64_t first_row, std::int64_t rows, DType dtype, void* to,
             Stream stream) const;

  struct State;

 private:
  std::shared_ptr<const State> state_;
};

}  // namespace warpwright
