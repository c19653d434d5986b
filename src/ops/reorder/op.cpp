#include "ops/reorder/op.hpp"

#include <limits>

#include "gpu/kernel.hpp"
#include "kernels/reorder/params.hpp"
#include "ops/checks.hpp"
#include "ops/kernel_source.hpp"

namespace warpwright::reorder {

std::string Op::describe(const Problem& problem) {
  return fmt::format("reorder {}x{}", problem.rows, problem.width);
}

ops::Cost Op::cost(const Problem& problem) {
  return {.bytes = static_cast<double>(4 * (problem.rows + 1) * problem.width)};
}

std::vector<gpu::KernelSource> Op::shipped_kernels() {
  return {ops::kernel_source("reorder", "warpwright_reorder", "kThreads", "run")};
}

std::vector<Problem> Op::shipped_problems() { return {{3, 8}, {37, 2312}}; }

std::vector<Problem> Op::benchmark_problems() { return {{32, 4096}, {4096, 4096}}; }

struct Plan::State {
  Problem problem;
  int device;
  gpu::Kernel kernel;
};

Plan::Plan(const Problem& problem, const PlanOptions& options) {
  constexpr std::int64_t kMostBlocksAlongY = 65535;
  ops::require_within("rows", problem.rows, 0, std::numeric_limits<int>::max());
  ops::require_within("width", problem.width, kVector, kMostBlocksAlongY * kThreads * kVector);
  if (problem.width % kVector != 0)
    throw std::invalid_argument(fmt::format("width is {}, not a multiple of 8", problem.width));
  const gpu::Device& device = ops::require_hopper("Reordering columns", options.device);
  state_ = std::make_shared<State>(State{problem, options.device, {device, Op::shipped_kernels().front()}});
}

void Plan::launch(const Arguments& arguments, Stream stream) const {
  const auto rows = static_cast<unsigned>(state_->problem.rows);
  const auto width = static_cast<int>(state_->problem.width);
  if (rows == 0) return;
  ops::require_aligned("x", arguments.x, 16);
  ops::require_aligned("the order", arguments.order, 16);
  ops::require_aligned("y", arguments.y, 16);
  const gpu::DeviceScope scope(state_->device);
  state_->kernel.launch(
      {.blocks = {rows, static_cast<unsigned>(ceil_div(width, kThreads * kVector)), 1},
       .threads = kThreads,
       .dependent = true,
       .leaves_room = true},
      Params{static_cast<const u16*>(arguments.x), arguments.order, static_cast<u16*>(arguments.y), width},
      stream);
}

}  // namespace warpwright::reorder
