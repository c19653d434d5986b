#include "ops/training/kernels.hpp"

#include <algorithm>

#include "gpu/kernel.hpp"
#include "ops/checks.hpp"
#include "ops/kernel_source.hpp"
#include "ops/operand.hpp"
#include "ops/training/op.hpp"

namespace warpwright::training {
namespace {

// The places in `sources`. Those before `kCast` serve both types. Each activation has four from `kGates` on:
// its pass and its gradient, and then their casts.
enum Index : std::uint8_t {
  kNorm,
  kNormGradient,
  kEmbeddingGradient,
  kWideCast,
  kCast,
  kScale,
  kRope,
  kRopeGradient,
  kRopeNormsGradient,
  kLoss,
  kGates
};

std::vector<gpu::KernelSource> sources(DType dtype) {
  const auto source = [](std::string_view name, std::string_view bounds, std::string_view function,
                         std::string_view params) {
    return ops::kernel_source("training", fmt::format("warpwright_{}", name), bounds, function, params);
  };
  const auto typed = [&](std::string_view function, std::string_view more = "") {
    return fmt::format("{}<Element({}){}>", function, fmt::underlying(element_of(dtype)), more);
  };
  std::vector<gpu::KernelSource> all{
      source("normalize", "kMostThreads", "normalize", "NormParams"),
      source("norm_gradient", "kMostThreads", "norm_gradient", "NormParams"),
      source("embedding_gradient", "kThreads", "embedding_gradient", "EmbeddingParams"),
      source("training_cast", "kThreads, 3", "cast<Element::fp32>", "CastParams"),
      source("training_cast", "kThreads, 4", typed("cast"), "CastParams"),
      source("scale", "kThreads", typed("scale"), "ScaleParams"),
      source("rope", "kThreads", typed("rope"), "RopeParams"),
      source("rope_gradient", "kThreads", typed("rope_gradient", ", false"), "RopeParams"),
      source("rope_norms_gradient", "kThreads", typed("rope_gradient", ", true"), "RopeParams"),
      source("cross_entropy", "kMostThreads", typed("cross_entropy"), "LossParams")};
  for (const gemm::Nonlinearity nonlinearity : kGateNonlinearities) {
    const std::string more = fmt::format(", gemm::Nonlinearity({})", fmt::underlying(nonlinearity));
    for (const std::string_view name : {"gate", "gate_gradient"})
      all.push_back(source(name, "kThreads", typed(name, more), "GateParams"));
    if (nonlinearity == gemm::Nonlinearity::clamped_silu) break;  // only experts have it, and none is cast
    all.push_back(source("gate_cast", "kThreads, 3", typed("gate_cast", more), "CastParams"));
    all.push_back(
        source("gate_gradient_cast", "kThreads, 2", typed("gate_gradient_cast", more), "CastParams"));
  }
  return all;
}

std::size_t gate_index(gemm::Nonlinearity nonlinearity, bool casts, bool is_gradient) {
  const auto which = std::ranges::find(kGateNonlinearities, nonlinearity) - kGateNonlinearities.begin();
  return kGates + 4 * which + (casts ? 2 : 0) + (is_gradient ? 1 : 0);
}

int threads_for(int width, int vectors_each) { return round_up(ceil_div(width, kVector * vectors_each), 32); }

}  // namespace

std::vector<gpu::KernelSource> Op::shipped_kernels() {
  std::vector<gpu::KernelSource> all = sources(DType::bf16);
  const std::vector<gpu::KernelSource> others = sources(DType::fp16);
  all.insert(all.end(), others.begin() + kCast, others.end());
  return all;
}

struct Kernels::State {
  int device;
  std::vector<gpu::Kernel> kernels;

  template <class Params>
  void launch(std::size_t index, std::array<i64, 2> blocks, int threads, const Params& params,
              Stream stream) const {
    const gpu::DeviceScope scope(device);
    kernels.at(index).launch(
        {.blocks = {static_cast<unsigned>(blocks[0]), static_cast<unsigned>(blocks[1]), 1},
         .threads = threads},
        params, stream);
  }
};

Kernels::Kernels(DType dtype, const PlanOptions& options) {
  ops::require_16_bits("a fused training step", dtype);
  const gpu::Device& device = ops::require_hopper("a fused training step", options.device);
  State state{options.device, {}};
  for (const gpu::KernelSource& source : sources(dtype)) state.kernels.emplace_back(device, source);
  state_ = std::make_shared<State>(std::move(state));
}

void Kernels::launch(const NormParams& params, Stream stream) const {
  if (params.dx.data == nullptr) {
    state_->launch(kNorm, {params.rows, 1}, threads_for(params.width, kNormVectors), params, stream);
  } else {
    state_->launch(kNormGradient, {params.parts, 1}, threads_for(params.width, 1), params, stream);
  }
}

void Kernels::launch(const RopeParams& params, Stream stream) const {
  const bool has_norms = params.norms[0].weight.data != nullptr || params.norms[1].weight.data != nullptr;
  const Index of_gradient = has_norms ? kRopeNormsGradient : kRopeGradient;
  const i64 threads = i64{params.parts} * (params.head_size / kLeastHeadSize);
  state_->launch(params.joined_gradient == nullptr ? kRope : of_gradient,
                 {ceil_div<i64>(threads, kThreads), 3}, kThreads, params, stream);
}

void Kernels::launch(const GateParams& params, Stream stream) const {
  state_->launch(gate_index(params.nonlinearity, false, params.product_gradient != nullptr), {params.rows, 1},
                 std::min(threads_for(params.width, 1), kThreads), params, stream);
}

void Kernels::launch(const LossParams& params, Stream stream) const {
  // Small blocks overlap better. But rows that are read twice must be few enough to stay in the L2.
  const int most = params.losses != nullptr && params.gradient != nullptr ? kMostThreads : kThreads;
  state_->launch(kLoss, {params.rows, 1}, std::min(threads_for(params.width, kLossVectors), most), params,
                 stream);
}

void Kernels::launch(const CastParams& params, Stream stream) const {
  const bool is_gradient = params.gate_gradient != nullptr;
  const i64 tiles = scale_blocks(params.ends[2]) * scale_blocks(params.width) / (is_gradient ? 2 : 1);
  std::size_t index = params.type == Element::fp32 ? kWideCast : kCast;
  if (params.nonlinearity != gemm::Nonlinearity::none)
    index = gate_index(params.nonlinearity, true, is_gradient);
  state_->launch(index, {tiles, 1}, kThreads, params, stream);
}

void Kernels::launch(const ScaleParams& params, Stream stream) const {
  const i64 blocks = ceil_div<i64>(params.count, i64{kThreads} * kScaleVectors * kVector);
  state_->launch(kScale, {blocks, 1}, kThreads, params, stream);
}

void Kernels::launch(const EmbeddingParams& params, Stream stream) const {
  state_->launch(kEmbeddingGradient, {params.rows, 1}, std::min(threads_for(params.width, 1), kThreads),
                 params, stream);
}

}  // namespace warpwright::training
