// Matrix products: plan once, launch often.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "warpwright/export.hpp"
#include "warpwright/norm.hpp"
#include "warpwright/plan.hpp"
#include "warpwright/problem.hpp"

namespace warpwright {

/// The scales of an 8-bit operand, in device memory. Strides count elements, and may be 0. Those that the
/// problem's scaling does not have are ignored.
struct Scales {
  const float* data = nullptr;
  std::int64_t row_stride = 1;    ///< between stored rows; for B's block scales, between blocks of 128 rows
  std::int64_t k_stride = 0;      ///< between blocks of 128 along K
  std::int64_t batch_stride = 0;  ///< between the matrices of a batch, or between experts
};

/// Device pointers and coefficients. D may be C itself, and must overlap nothing else.
struct GemmArguments {
  const void* a = nullptr;
  std::array<const void*, 3> b{};  ///< B, or each of its parts
  const void* c = nullptr;         ///< not read when beta is 0
  const void* bias = nullptr;
  void* d = nullptr;
  float alpha = 1.0F;  ///< when 0, A and B are not read
  float beta = 0.0F;
  Scales a_scales, b_scales;
  /// For each expert, in device memory, the row after its last. A total that falls counts as the highest
  /// before it, and one past m as m. Rows after the last expert's give zeros.
  const std::int32_t* ends = nullptr;
  RmsNorm norm;
  std::array<Scales, 2> part_scales;  ///< as `b_scales`, for the second and third parts of B
  void* normed = nullptr;  ///< if given, a folded norm also leaves its packed rows here, on 16 bytes
};

/// A decision about how to run one problem. Cheap to copy, and safe to launch from several threads.
class WARPWRIGHT_API GemmPlan {
 public:
  /// May read the store, load or compile a kernel and, with `options.tune`, time candidates.
  explicit GemmPlan(const GemmProblem& problem, const PlanOptions& options = {});

  /// Scratch that a launch with these arguments needs, often none. Only the pointers' alignment matters.
  [[nodiscard]] std::size_t workspace_bytes(const GemmArguments& arguments = {}) const;

  /// Queues the product. It neither times, synchronises nor allocates, so a graph can capture it.
  /// Pointers that the planned kernel cannot take go to cuBLASLt, or throw under Backend::native.
  void launch(const GemmArguments& arguments, Workspace workspace, Stream stream) const;

  /// The chosen kernel, in words that may change between releases.
  [[nodiscard]] std::string describe() const;

  struct State;

 private:
  std::shared_ptr<const State> state_;
};

}  // namespace warpwright
