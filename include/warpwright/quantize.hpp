// Casts to 8 bits, with the scales that a product needs. Hopper GPUs only.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "warpwright/export.hpp"
#include "warpwright/plan.hpp"
#include "warpwright/problem.hpp"

namespace warpwright {

/// The elements that share one scale. Blocks at the edges may be smaller, and never cross matrices.
enum class ScaleGroup : std::uint8_t {
  tensor,  ///< the whole batch
  row,
  block_1x128,    ///< for A under Scaling::block
  block_128x128,  ///< for B under Scaling::block
};

/// scale = the group's largest magnitude / the largest value of `out_dtype`, and values = x / scale, rounded
/// to nearest. No scale is under 2^-126. A group with an infinity or a NaN gets a scale of NaN.
struct QuantizeProblem {
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t batch = 1;
  DType dtype = DType::bf16;      ///< of x: bf16, fp16 or fp32
  DType out_dtype = DType::e4m3;  ///< of the values: e4m3, e5m2 or int8
  ScaleGroup group = ScaleGroup::row;
  Strides x, values;  ///< both are row-major, and fastest if their rows start on 16 bytes

  bool operator==(const QuantizeProblem&) const = default;
};

/// Device pointers, none of which may overlap, and the strides that `Scales` has.
struct QuantizeArguments {
  const void* x = nullptr;
  void* values = nullptr;
  float* scales = nullptr;
  std::int64_t scale_row_stride = 1;
  std::int64_t scale_k_stride = 0;
  std::int64_t scale_batch_stride = 0;
};

/// Cheap to copy, and safe to launch from several threads.
class WARPWRIGHT_API QuantizePlan {
 public:
  /// May load or compile a kernel. Of the options, only `device` matters.
  explicit QuantizePlan(const QuantizeProblem& problem, const PlanOptions& options = {});

  /// A few KiB for ScaleGroup::tensor, and otherwise none.
  [[nodiscard]] std::size_t workspace_bytes() const;

  /// Queues one kernel, or two for ScaleGroup::tensor. A graph can capture them.
  void launch(const QuantizeArguments& arguments, Workspace workspace, Stream stream) const;

  struct State;

 private:
  std::shared_ptr<const State> state_;
};

}  // namespace warpwright
