// Where an operator's launches go. The same code describes an operator to a real stream and, with no GPU, to
// a dry run of the kernels and the scratch that it needs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <variant>

#include "gpu/kernel.hpp"
#include "gpu/tensor_map.hpp"
#include "ops/mhc/config.hpp"
#include "ops/mhc/kernels.hpp"

namespace warpwright::mhc {

class Queue {
 public:
  using Params = std::variant<MixParams, SinkhornParams, GatesParams, GatesBackwardParams, SlabForwardParams,
                              SlabBackwardParams, SumParams, TokenSumParams, NormWeightParams, Exchange>;

  explicit Queue(void* workspace) : workspace_(reinterpret_cast<std::uintptr_t>(workspace)) {}
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  virtual ~Queue() = default;

  // The next piece of the workspace.
  float* scratch(std::int64_t floats) {
    constexpr std::size_t kAlignment = 256;
    const std::uintptr_t start = workspace_ + used_bytes_;
    used_bytes_ += round_up(static_cast<std::size_t>(floats) * sizeof(float), kAlignment);
    return reinterpret_cast<float*>(start);  // NOLINT(performance-no-int-to-ptr): a dry run has no memory
  }
  [[nodiscard]] std::size_t used_bytes() const { return used_bytes_; }

  virtual TensorMap map(const gpu::TensorMapSpec& spec) = 0;
  virtual void fill(void* memory, unsigned char value, std::size_t bytes) = 0;
  virtual void launch(const KernelSpec& kernel, const gpu::LaunchShape& shape, const Params& params) = 0;

 private:
  std::uintptr_t workspace_;
  std::size_t used_bytes_ = 0;
};

// One call of an operator.
struct Call {
  const MhcProblem& problem;
  const Config& config;
  const gpu::Device& device;  // with the SMs that the slab kernels may count on
  const MhcArguments& arguments;
  Queue& queue;
};

// Queues its kernels. The arguments must be valid, and the config must fit.
void enqueue(const Call& call);

}  // namespace warpwright::mhc
