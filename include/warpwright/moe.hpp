// A block of experts, with its routing given. Hopper GPUs only.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "warpwright/export.hpp"
#include "warpwright/gemm.hpp"

namespace warpwright {

/// How one of a block's two weights is stored. It has a matrix for each expert.
struct ExpertFormat {
  bool fp8 = false;                   ///< e4m3 values with scales, and not the block's type
  Scaling scaling = Scaling::tensor;  ///< of e4m3 values
  Packing packing;
  bool transposed = false;  ///< each matrix is stored as inputs x outputs. For 16 bits alone
  bool bias = false;
  Strides strides;  ///< of stored rows and of experts, in multiples of 16 bytes. A packed weight has none

  bool operator==(const ExpertFormat&) const = default;
};

/// y[t] = the sum over j of shares[t, j] * down[e] activation(gate_up[e] x[t]), where e = chosen[t, j].
/// A choice outside 0 to experts - 1 adds nothing. Biases follow their products, and precede the share.
struct MoeProblem {
  std::int64_t tokens = 0;
  std::int64_t experts = 0;                    ///< up to 4096
  std::int64_t top = 0;                        ///< choices for each token
  std::int64_t hidden = 0;                     ///< the width of x and y, a multiple of 8
  std::int64_t inner = 0;                      ///< the width of the activation, a multiple of 8
  DType dtype = DType::bf16;                   ///< or fp16
  Activation activation = Activation::swiglu;  ///< or geglu or clamped_swiglu
  ExpertFormat gate_up;                        ///< (experts, 2 inner, hidden), with rows [gate; up]
  ExpertFormat down;                           ///< (experts, hidden, inner)
  bool interleaved = false;                    ///< gate_up's rows, and its bias, are gate, up, gate, up...
  bool int64_choices = false;                  ///< and not int32
  DType share_dtype = DType::fp32;             ///< or bf16 or fp16

  bool operator==(const MoeProblem&) const = default;
};

struct ExpertWeights {
  const void* data = nullptr;
  const void* bias = nullptr;  ///< (experts, outputs)
  Scales scales;
};

/// Device pointers. Arrays are packed, and weights, biases and those of (tokens, hidden) start on 16 bytes.
struct MoeArguments {
  const void* x = nullptr;
  const void* chosen = nullptr;  ///< (tokens, top)
  const void* shares = nullptr;  ///< (tokens, top)
  ExpertWeights gate_up, down;
  void* y = nullptr;
  const void* addend = nullptr;  ///< if given, it is added before y is rounded. It may be y
  const void* shared = nullptr;  ///< likewise: a shared expert's output
  /// If given, a token's row of `shared` is multiplied by the sigmoid of its logit here, of the block's type.
  const void* shared_logits = nullptr;
  std::int64_t shared_logit_stride = 1;  ///< in elements
};

/// Cheap to copy, and safe to launch from several threads.
class WARPWRIGHT_API MoePlan {
 public:
  /// Plans both products as `GemmPlan` does. `workspace_limit` bounds only what they need for themselves.
  explicit MoePlan(const MoeProblem& problem, const PlanOptions& options = {});

  /// Mostly a row of `hidden` and one of `inner` for each choice.
  [[nodiscard]] std::size_t workspace_bytes() const;

  /// Queues the block. It neither synchronises nor allocates, so a graph can capture it.
  void launch(const MoeArguments& arguments, Workspace workspace, Stream stream) const;

  struct State;

 private:
  std::shared_ptr<const State> state_;
};

}  // namespace warpwright
