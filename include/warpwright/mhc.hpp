// Manifold-constrained hyper-connections, on Hopper GPUs. docs/mhc.md has the formulas.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "warpwright/export.hpp"
#include "warpwright/plan.hpp"
#include "warpwright/problem.hpp"

namespace warpwright {

/// Each with the members of `in` that it reads, then those of `out` that it writes. Brackets mark optional
/// ones.
enum class MhcOperator : std::uint8_t {
  project,       ///< x, weight, alpha, beta, [norm_weight] -> pre, post, logits, [saved]
  sinkhorn,      ///< logits -> res
  pre_mix,       ///< x, pre -> u
  post_mix,      ///< x, y, post, res, [bias] -> x
  step,          ///< post_mix's inputs and project's parameters -> x, u, post, res, [saved]
  delayed_step,  ///< the same, but u is mixed by in.pre, and out.pre is for the next site
  expand,        ///< y -> x
  head,          ///< x, weight, alpha, beta, [norm_weight] -> u, [saved]
};

struct MhcProblem {
  MhcOperator op = MhcOperator::step;
  bool backward = false;
  std::int64_t tokens = 0;
  std::int64_t hidden = 0;    ///< a multiple of 8; sinkhorn ignores it
  int streams = 4;            ///< 2, 4 or 8
  DType dtype = DType::bf16;  ///< of x, y and u: bf16 or fp16

  bool operator==(const MhcProblem&) const = default;
};

/// The defaults are DeepSeek-V4's.
struct MhcConstants {
  float norm_eps = 1e-6F;
  float pre_eps = 1e-6F;
  float sinkhorn_eps = 1e-6F;
  float post_multiplier = 2.0F;
  int iterations = 20;
};

/// Packed row-major device tensors, aligned to 16 bytes. All but x, y and u are fp32.
/// With n streams, a site has 2n + n * n gates and a head has n.
template <class Void>
struct MhcTensors {
  Void* x = nullptr;            ///< (tokens, n, hidden)
  Void* y = nullptr;            ///< (tokens, hidden): a sublayer's output, or the embedding
  Void* u = nullptr;            ///< (tokens, hidden): a sublayer's input
  Void* pre = nullptr;          ///< (tokens, n)
  Void* post = nullptr;         ///< (tokens, n)
  Void* res = nullptr;          ///< (tokens, n, n): [i, j] weighs input stream i into output stream j
  Void* logits = nullptr;       ///< (tokens, n, n)
  Void* weight = nullptr;       ///< (gates, n * hidden)
  Void* alpha = nullptr;        ///< (3), or (1) for a head
  Void* beta = nullptr;         ///< (gates)
  Void* norm_weight = nullptr;  ///< (n * hidden)
  Void* bias = nullptr;         ///< (hidden), added to y
  Void* saved = nullptr;        ///< MhcPlan::saved_bytes() bytes that only the backward pass understands
};

/// A backward launch takes the forward launch's `in`, `out` and constants. Of `out` it reads only `saved`
/// and, for a step, `x`. It overwrites a gradient for every input. Nothing written may overlap anything else.
struct MhcArguments {
  MhcTensors<const void> in;
  MhcTensors<void> out;
  MhcTensors<const void> d_out;
  MhcTensors<void> d_in;
  MhcConstants constants;
};

/// A decision about how to run one operator in one direction. Cheap to copy, and safe to launch from several
/// threads.
class WARPWRIGHT_API MhcPlan {
 public:
  /// May read the store, load or compile kernels and, with `options.tune`, time candidates.
  /// `options.sm_limit` and `options.workspace_limit` do not apply.
  explicit MhcPlan(const MhcProblem& problem, const PlanOptions& options = {});

  [[nodiscard]] std::size_t workspace_bytes() const;
  [[nodiscard]] std::size_t saved_bytes() const;

  /// Queues the kernels. It neither times, synchronises nor allocates, so a graph can capture it.
  void launch(const MhcArguments& arguments, Workspace workspace, Stream stream) const;

  /// The chosen config, in words that may change between releases.
  [[nodiscard]] std::string describe() const;

  struct State;

 private:
  std::shared_ptr<const State> state_;
};

}  // namespace warpwright
