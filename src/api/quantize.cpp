#include "warpwright/quantize.hpp"

#include <fmt/format.h>

#include <bit>
#include <stdexcept>

#include "quantize/problem.hpp"
#include "quantize/runner.hpp"

namespace warpwright {

struct QuantizePlan::State {
  QuantizeProblem problem;
  int device;
  quantize::Runner runner;
};

QuantizePlan::QuantizePlan(const QuantizeProblem& problem, const PlanOptions& options) {
  quantize::validate(problem);
  state_ = std::make_shared<State>(State{problem, options.device, {problem, gpu::device(options.device)}});
}

std::size_t QuantizePlan::workspace_bytes() const { return state_->runner.workspace_bytes(); }

void QuantizePlan::launch(const QuantizeArguments& arguments, Workspace workspace, Stream stream) const {
  quantize::validate(state_->problem, arguments);
  const auto address = std::bit_cast<std::uintptr_t>(workspace.data);
  if (workspace_bytes() > 0 && (workspace.bytes < workspace_bytes() || address == 0 || address % 256 != 0)) {
    throw std::invalid_argument(
        fmt::format("quantizing needs {} bytes of workspace aligned to 256, and got {} at {}",
                    workspace_bytes(), workspace.bytes, workspace.data));
  }
  const gpu::DeviceScope scope(state_->device);
  state_->runner.launch(arguments, workspace.data, stream);
}

}  // namespace warpwright
