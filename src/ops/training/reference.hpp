// What each of the `Kernels` computes, in host memory and double precision.
#pragma once

#include "kernels/training/params.hpp"

namespace warpwright::training {

void compute_reference(const NormParams& params);
void compute_reference(const RopeParams& params);
void compute_reference(const GateParams& params);
void compute_reference(const LossParams& params);
void compute_reference(const CastParams& params);  // in fp32, bit for bit
void compute_reference(const ScaleParams& params);
void compute_reference(const EmbeddingParams& params);

}  // namespace warpwright::training
