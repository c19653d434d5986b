// The launches of the passes between a training step's products. A graph can capture each.
#pragma once

#include <memory>

#include "kernels/training/params.hpp"
#include "warpwright/plan.hpp"
#include "warpwright/problem.hpp"

namespace warpwright::training {

// Cheap to copy, and safe to launch from several threads. It checks nothing, and every size is above 0.
class Kernels {
 public:
  // May load or compile those for this 16-bit type. Norms and embeddings take any. Of the options, only
  // `device` matters.
  Kernels(DType dtype, const PlanOptions& options);

  void launch(const NormParams& params, Stream stream) const;
  void launch(const RopeParams& params, Stream stream) const;
  void launch(const GateParams& params, Stream stream) const;
  void launch(const LossParams& params, Stream stream) const;
  void launch(const CastParams& params, Stream stream) const;
  void launch(const ScaleParams& params, Stream stream) const;
  void launch(const EmbeddingParams& params, Stream stream) const;

 private:
  struct State;

  std::shared_ptr<const State> state_;
};

}  // namespace warpwright::training
