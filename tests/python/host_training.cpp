// The part of host_core that stands in for the passes of a training step: their references.
#include "ops/training/kernels.hpp"
#include "ops/training/reference.hpp"

namespace warpwright::training {

Kernels::Kernels(DType /*dtype*/, const PlanOptions& /*options*/) {}

void Kernels::launch(const NormParams& params, Stream /*stream*/) const { compute_reference(params); }
void Kernels::launch(const RopeParams& params, Stream /*stream*/) const { compute_reference(params); }
void Kernels::launch(const GateParams& params, Stream /*stream*/) const { compute_reference(params); }
void Kernels::launch(const LossParams& params, Stream /*stream*/) const { compute_reference(params); }
void Kernels::launch(const CastParams& params, Stream /*stream*/) const { compute_reference(params); }
void Kernels::launch(const ScaleParams& params, Stream /*stream*/) const { compute_reference(params); }
void Kernels::launch(const EmbeddingParams& params, Stream /*stream*/) const { compute_reference(params); }

}  // namespace warpwright::training
