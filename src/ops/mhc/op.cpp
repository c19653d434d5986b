#include "ops/mhc/op.hpp"

#include <algorithm>
#include <limits>

#include "base/files.hpp"
#include "base/types.hpp"
#include "ops/checks.hpp"
#include "ops/workspace.hpp"

namespace warpwright {
namespace mhc {

// The default configs for four streams, and for bf16 the largest ones of the other stream counts, so that a
// build sees them compile without spills.
std::vector<MhcProblem> Op::shipped_problems() {
  std::vector<MhcProblem> problems;
  for (const bool backward : {false, true}) {
    for (const MhcOperator op : all_operators()) {
      for (const DType dtype : {DType::bf16, DType::fp16}) {
        for (const std::int64_t tokens : {1, 4096})
          problems.push_back(canonical({op, backward, tokens, 1024, 4, dtype}));
      }
    }
    for (const int streams : {2, 8}) problems.push_back({MhcOperator::step, backward, 4096, 1024, streams});
  }
  return problems;
}

std::vector<gpu::KernelSource> Op::shipped_kernels() {
  const gpu::Device hopper{.architecture = 90, .sm_count = 132, .smem_bytes = 232448};
  std::vector<gpu::KernelSource> sources;
  for (const MhcProblem& problem : shipped_problems()) {
    for (const gpu::KernelSource& source : kernels(default_config(problem, hopper), problem, hopper)) {
      if (std::ranges::count(sources, source.text, &gpu::KernelSource::text) == 0) sources.push_back(source);
    }
  }
  return sources;
}

std::vector<MhcProblem> Op::benchmark_problems() {
  return {{MhcOperator::step, false, 4096, 7168}, {MhcOperator::step, true, 4096, 7168}};
}

tune::Key Op::key(const MhcProblem& problem, const gpu::Device& device) {
  return {{{"operation", kName},
           {"operator", name(problem.op)},
           {"backward", problem.backward},
           {"hidden", problem.hidden},
           {"streams", problem.streams},
           {"dtype", warpwright::name(problem.dtype)}},
          problem.tokens,
          tune::native_setting(device)};
}

std::vector<gpu::KernelSource> Op::kernels(const Config& config, const MhcProblem& problem,
                                           const gpu::Device& device) {
  return Needs(problem, config, device).sources();
}

}  // namespace mhc
namespace {

constexpr int kCollectiveSms = 16;  // what one usually holds

MhcProblem checked(const MhcProblem& problem, const PlanOptions& options) {
  mhc::validate(problem);
  ops::require_within("sm_limit", options.sm_limit, 0, std::numeric_limits<int>::max());
  if (options.backend == Backend::cublaslt) {
    throw std::invalid_argument("cuBLASLt has no mHC operators, so they cannot use the cublaslt backend");
  }
  mhc::require_hopper(gpu::device(options.device));
  return mhc::canonical(problem);
}

// 0 if the plan may use every SM.
int sm_limit_of(const PlanOptions& options) {
  const gpu::DeviceScope scope(options.device);
  const int limit = gpu::sm_limit_on(nullptr, options.sm_limit);
  return limit < gpu::device(options.device).sm_count ? limit : 0;
}

gpu::Device limited_device(const PlanOptions& options, int sm_limit) {
  gpu::Device device = gpu::device(options.device);
  if (sm_limit > 0) device.sm_count = sm_limit;
  return device;
}

tune::Choice<mhc::Config> choose(const MhcProblem& problem, const PlanOptions& options, int sm_limit) {
  const gpu::Device limited = limited_device(options, sm_limit);
  // A winner may cut a token's sums elsewhere than the winner for another token count does.
  if (options.batch_invariant || problem.tokens == 0)
    return {.config = mhc::default_config(problem, limited, true)};
  const auto tuned = tune::choose<mhc::Op>(tune::Store(default_store_folder()), problem,
                                           gpu::device(options.device), options.tune);
  if (sm_limit == 0) return tuned;
  if (tuned.origin != tune::Origin::miss && !mhc::why_unfit(tuned.config, problem, limited)) return tuned;
  return {.config = mhc::default_config(problem, limited)};
}

// With the SMs that a slab kernel may count on. Collectives change no config, and so no bit of a forward
// pass.
gpu::Device usable_device(const MhcProblem& problem, const mhc::Config& config, const PlanOptions& options,
                          int sm_limit) {
  gpu::Device spared = gpu::device(options.device);
  spared.sm_count = std::max(1, spared.sm_count - kCollectiveSms);
  const bool spares = options.beside_collectives && sm_limit == 0 && !mhc::why_unfit(config, problem, spared);
  return spares ? spared : limited_device(options, sm_limit);
}

}  // namespace

struct MhcPlan::State {
  State(const MhcProblem& given, const PlanOptions& options)
      : problem(checked(given, options)),
        device(options.device),
        sm_limit(sm_limit_of(options)),
        choice(choose(problem, options, sm_limit)),
        runner(problem, choice.config, usable_device(problem, choice.config, options, sm_limit), sm_limit) {}

  MhcProblem problem;
  int device;
  int sm_limit;
  tune::Choice<mhc::Config> choice;
  mhc::Runner runner;
};

MhcPlan::MhcPlan(const MhcProblem& problem, const PlanOptions& options)
    : state_(std::make_shared<State>(problem, options)) {}

std::size_t MhcPlan::workspace_bytes() const { return state_->runner.workspace_bytes(); }

std::size_t MhcPlan::saved_bytes() const { return mhc::bytes(state_->problem, mhc::Tensor::saved); }

void MhcPlan::launch(const MhcArguments& arguments, Workspace workspace, Stream stream) const {
  mhc::validate(state_->problem, arguments);
  require_workspace(workspace, workspace_bytes(), [&] { return mhc::describe(state_->problem); });
  const gpu::DeviceScope scope(state_->device);
  state_->runner.launch(arguments, workspace.data, stream);
  if (state_->problem.tokens > 0) tune::count_launch(state_->choice.origin, false);
}

std::string MhcPlan::describe() const { return mhc::describe(state_->choice.config, state_->problem); }

}  // namespace warpwright
