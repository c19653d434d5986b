#include "warpwright/gemm.hpp"

#include <fmt/format.h>

#include <bit>
#include <map>
#include <mutex>

#include "base/files.hpp"
#include "base/log.hpp"
#include "ops/checks.hpp"
#include "ops/gemm/planner.hpp"
#include "ops/gemm/problem.hpp"
#include "ops/gemm/search.hpp"
#include "ops/gemm/sm90/fit.hpp"
#include "ops/gemm/sm90/native.hpp"
#include "ops/gemm/utility.hpp"
#include "ops/gemm/vendor/vendor.hpp"
#include "ops/workspace.hpp"
#include "tune/search.hpp"

namespace warpwright {
namespace {

using gemm::Runner;
using gemm::Task;

Task task_for(const GemmProblem& problem, const PlanOptions& options) {
  validate(problem);
  if (const auto why = why_no_tensor_core_takes(problem)) throw std::invalid_argument(*why);
  validate(options);
  return {canonical(problem), gpu::device(options.device), options};
}

bool ours_can_run(const Task& task) {
  return gemm::may_use_native(task.options) && !gemm::why_not_native(task);
}

void tune_for(const tune::Store& store, const Task& task) {
  if (!ours_can_run(task) && !gemm::may_use_vendor(task)) return;  // planning says why
  tune::tune_if_possible(describe(task.problem), [&] {
    gemm::ensure_tuned(store, task, [&] {
      return gemm::shortlist(task, peaks_for(task.device, store.folder()), gemm::kUsualBreadth);
    });
  });
}

std::unique_ptr<Runner> make_runner(const gemm::Choice& choice, const Task& task) {
  if (choice.config)
    return gemm::make_native(gemm::as_launched(*choice.config, task),
                             choice.with_addend ? gemm::with_addend(task) : task);
  if (choice.algorithm) {
    try {
      auto runner = gemm::make_cublaslt(*choice.algorithm, task);
      if (runner->workspace_bytes() <= task.options.workspace_limit) return runner;
    } catch (const std::runtime_error& error) {
      warn_once(
          fmt::format("the tuned algorithm for {} is not used: {}", describe(task.problem), error.what()));
    }
  }
  return gemm::make_vendor_default(task, gemm::kNativeAlignment);
}

void require(const void* pointer, const char* operand, DType dtype) {
  if (pointer == nullptr || std::bit_cast<std::uintptr_t>(pointer) % size_bytes(dtype) != 0) {
    throw std::invalid_argument(
        fmt::format("{} is {}, which is no address of {} values", operand, pointer, name(dtype)));
  }
}

void check_scales(const Scales& scales, const char* operand, bool wanted, const GemmProblem& problem) {
  if (wanted) {
    require(scales.data, operand, DType::fp32);
  } else if (scales.data != nullptr) {
    throw std::invalid_argument(
        fmt::format("{} are given, but {} inputs take none", operand, name(problem.dtype)));
  }
}

}  // namespace

struct GemmPlan::State {
  State(const GemmProblem& problem, const PlanOptions& options) : task(task_for(problem, options)) {
    if (flops(task.problem) == 0) return;
    const gpu::DeviceScope scope(options.device);
    const gpu::RelaxedCaptureScope relaxed;
    task.options.sm_limit = gpu::sm_limit_on(nullptr, options.sm_limit);
    const tune::Store store(default_store_folder());
    if (options.tune) tune_for(store, task);
    const auto is_compiled = [&](const auto& source) { return gpu::is_compiled(task.device, source); };
    choice = gemm::choose(store, task, is_compiled);
    try {
      runner = make_runner(choice, task);
    } catch (const std::exception&) {
      // cuBLASLt may be missing, or have no kernel for this within the workspace.
      if (choice.config || !ours_can_run(task)) throw;
      choice = gemm::choose(store, task, is_compiled, false);
      runner = make_runner(choice, task);
    }
    if (choice.origin != tune::Origin::hit) gemm::record_miss(task.problem);
  }

  [[nodiscard]] bool multiplies(const GemmArguments& arguments) const {
    return runner && arguments.alpha != 0;
  }

  // The planned runner was chosen for aligned pointers.
  [[nodiscard]] const Runner& runner_for(const GemmArguments& arguments) const {
    const int alignment = gemm::pointer_alignment(arguments);
    if (alignment == gemm::kNativeAlignment) return *runner;
    if (!gemm::may_use_vendor(task)) {
      throw std::invalid_argument(
          fmt::format("our kernels need pointers aligned to {} bytes, and one for {} is aligned to only {}",
                      gemm::kNativeAlignment, warpwright::describe(task.problem), alignment));
    }
    const gpu::DeviceScope scope(task.device.ordinal);
    const std::scoped_lock lock(mutex);
    std::unique_ptr<Runner>& fallback = fallbacks[alignment];
    if (!fallback) fallback = gemm::make_vendor_default(task, alignment);
    return *fallback;
  }

  void check(const GemmArguments& arguments) const {
    const GemmProblem& problem = task.problem;
    require(arguments.d, "D", output_type(problem));
    if (problem.bias) require(arguments.bias, "the bias", output_type(problem));
    if (arguments.beta != 0 && !problem.addend) {
      throw std::invalid_argument(fmt::format("beta is {}, but the problem has no addend", arguments.beta));
    }
    if (arguments.beta != 0) require(arguments.c, "C", output_type(problem));
    if (!multiplies(arguments)) return;
    require(arguments.a, "A", problem.dtype);
    for (int part = 0; part < part_count(problem); ++part) {
      require(arguments.b.at(part), "B", b_type(problem));
      check_scales(part == 0 ? arguments.b_scales : arguments.part_scales.at(part - 1), "B's scales",
                   has_b_scales(problem), problem);
    }
    if (problem.norm) ops::require_aligned("the norm's weight", arguments.norm.weight, 16);
    ops::require_aligned("normed", arguments.normed, 16, true);
    check_scales(arguments.a_scales, "A's scales", is_scaled(problem), problem);
    if (expert_count(problem) > 0 &&
        (arguments.ends == nullptr || std::bit_cast<std::uintptr_t>(arguments.ends) % 4 != 0)) {
      throw std::invalid_argument(
          fmt::format("ends is {}, which is no address of int32 values", fmt::ptr(arguments.ends)));
    }
  }

  Task task;
  gemm::Choice choice;
  std::unique_ptr<Runner> runner;  // none if there is nothing to multiply
  mutable std::mutex mutex;
  mutable std::map<int, std::unique_ptr<Runner>> fallbacks;  // by alignment
};

GemmPlan::GemmPlan(const GemmProblem& problem, const PlanOptions& options)
    : state_(std::make_shared<State>(problem, options)) {}

std::size_t GemmPlan::workspace_bytes(const GemmArguments& arguments) const {
  return state_->multiplies(arguments) ? state_->runner_for(arguments).workspace_bytes() : 0;
}

void GemmPlan::launch(const GemmArguments& arguments, Workspace workspace, Stream stream) const {
  const Task& task = state_->task;
  if (task.problem.m == 0 || task.problem.n == 0 || task.problem.batch == 0) return;
  state_->check(arguments);
  const gpu::DeviceScope scope(task.device.ordinal);
  if (!state_->multiplies(arguments)) {
    if (task.problem.experts > 0 && task.problem.bias)
      throw std::invalid_argument("experts with a bias need a k and an alpha that are not 0");
    gemm::Finisher(task.device).launch(gemm::Finisher::params_for(task.problem, arguments), stream);
    return;
  }
  const Runner& runner = state_->runner_for(arguments);
  require_workspace(workspace, runner.workspace_bytes(), [] { return "the launch"; });
  runner.launch(arguments, workspace.data, stream);
  const bool diverted = &runner != state_->runner.get() && gemm::may_use_native(task.options);
  tune::count_launch(state_->choice.origin, state_->choice.fallback || diverted);
}

std::string GemmPlan::describe() const { return state_->runner ? state_->runner->describe() : "no product"; }

}  // namespace warpwright
