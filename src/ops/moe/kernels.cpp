#include "ops/moe/kernels.hpp"

#include <algorithm>
#include <utility>

#include "gpu/kernel.hpp"
#include "ops/checks.hpp"
#include "ops/kernel_source.hpp"
#include "ops/moe/op.hpp"
#include "ops/operand.hpp"

namespace warpwright::moe {
namespace {

// Up to here the first product waits for weights alone, and the sort starts to fetch them.
constexpr int kFewPairs = 256;
static_assert(kFewPairs / 32 >= kMostSelfRouted);  // a warp for each token
constexpr int kPrefetchBytes = 4 << 20;            // more only holds up the loads that follow

// Unless told of so few blocks, ptxas saves registers by waiting for one load before it starts the next.
gpu::KernelSource typed_source(std::string_view function, std::string_view params, DType dtype,
                               std::string_view bounds = "kMostThreads, 3") {
  return ops::kernel_source("moe", fmt::format("warpwright_moe_{}", function), bounds,
                            fmt::format("{}<Element({})>", function, fmt::underlying(element_of(dtype))),
                            params);
}

gpu::KernelSource sort_source(DType dtype) {
  return typed_source("sort", "SortParams", dtype, "kMostSortThreads");
}
gpu::KernelSource gate_source(DType dtype) { return typed_source("gate", "GateParams", dtype); }
gpu::KernelSource combine_source(DType dtype) { return typed_source("combine", "CombineParams", dtype); }
gpu::KernelSource choose_source(DType dtype) { return typed_source("choose", "ChooseParams", dtype); }

}  // namespace

std::vector<gpu::KernelSource> Op::shipped_kernels() {
  std::vector<gpu::KernelSource> sources;
  for (const DType dtype : {DType::bf16, DType::fp16})
    sources.insert(sources.end(),
                   {sort_source(dtype), gate_source(dtype), combine_source(dtype), choose_source(dtype)});
  return sources;
}

struct Kernels::State {
  int device;
  int sms;
  bool limited;  // blocks that start early would then wait on the SMs that are meant to stay free
  gpu::Kernel sort, gate, combine, choose;

  // Few warps go to as many SMs as can be.
  template <class Params>
  void launch_warps(const gpu::Kernel& kernel, i64 warps, const Params& params, Stream stream) const {
    constexpr i64 kMostWarps = kMostThreads / 32;
    const i64 for_each_block = std::min(ceil_div<i64>(warps, sms), kMostWarps);
    const i64 blocks = ceil_div(warps, for_each_block);
    const gpu::DeviceScope scope(device);
    kernel.launch({.blocks = {static_cast<unsigned>(limited ? std::min<i64>(blocks, sms) : blocks), 1, 1},
                   .threads = static_cast<int>(32 * for_each_block),
                   .dependent = !limited,
                   .leaves_room = blocks <= sms},
                  params, stream);
  }
};

Kernels::Kernels(DType dtype, const PlanOptions& options) {
  const gpu::Device& device = ops::require_hopper("a block of experts", options.device);
  const gpu::DeviceScope scope(options.device);
  const int limit = gpu::sm_limit_on(nullptr, options.sm_limit);
  const bool limited = limit > 0 && limit < device.sm_count;
  state_ = std::make_shared<State>(State{options.device,
                                         limited ? limit : device.sm_count,
                                         limited,
                                         {device, sort_source(dtype)},
                                         {device, gate_source(dtype)},
                                         {device, combine_source(dtype)},
                                         {device, choose_source(dtype)}});
}

void Kernels::sort(SortParams params, Stream stream) const {
  if (params.router.logits != nullptr &&
      (params.router.tokens > kMostSelfRouted || params.experts > kFewExperts))
    choose(std::exchange(params.router, {}), stream);
  const int threads = std::clamp(round_up(params.pairs / 4, 32), kFewPairs, kMostSortThreads);
  if (params.pairs > kFewPairs || state_->limited) params.prefetch.weights = nullptr;
  params.prefetch.for_each_block = kPrefetchBytes / state_->sms;
  const gpu::DeviceScope scope(state_->device);
  state_->sort.launch({.blocks = {static_cast<unsigned>(state_->sms), 1, 1},
                       .threads = threads,
                       .smem_bytes = sort_smem_bytes(params.experts, threads),
                       .dependent = !state_->limited,
                       .leaves_room = threads < kMostSortThreads},
                      params, stream);
}

void Kernels::gate(const GateParams& params, Stream stream) const {
  state_->launch_warps(state_->gate, i64{params.rows} * ceil_div(params.width, 32 * kVector), params, stream);
}

void Kernels::combine(const CombineParams& params, Stream stream) const {
  state_->launch_warps(state_->combine, i64{params.tokens} * ceil_div(params.width, 32 * kVector), params,
                       stream);
}

void Kernels::choose(const ChooseParams& params, Stream stream) const {
  state_->launch_warps(state_->choose, params.tokens, params, stream);
}

}  // namespace warpwright::moe
