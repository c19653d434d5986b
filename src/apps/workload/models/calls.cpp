#include "apps/workload/models/calls.hpp"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "apps/workload/collector.hpp"
#include "apps/workload/models/fusions.hpp"

namespace warpwright {
namespace {

// The calls of one linear: weights that read one input, each of which a module of its own may hold.
class CallList {
 public:
  CallList(const Linear& linear, const GemmProblem& plain, std::int64_t tp)
      : name_(linear.name), plain_(plain), widths_(linear.module_widths(tp)) {}

  [[nodiscard]] bool can_join() const { return widths_.size() > 1 && widths_.size() <= plain_.parts.size(); }

  void add(const GemmProblem& problem, const std::string& step = "") {
    const bool fused = problem.parts[0] > 0 || problem.addend || problem.activation != Activation::none;
    calls_.push_back({name_ + step + (fused ? " (fused)" : " (as called)"), problem});
  }

  void add_joined(Activation activation) {
    GemmProblem problem = plain_;
    std::ranges::copy(widths_, problem.parts.begin());
    problem.activation = activation;
    add(problem);
  }

  // The activation goes with the first weight.
  void add_apart(Activation activation) {
    for (const std::int64_t width : widths_) {
      GemmProblem problem = with_width(width);
      problem.activation = std::exchange(activation, Activation::none);
      add(problem);
    }
  }

  // A joined product's gradient is read as slices of its columns, and each slice adds to the input's
  // gradient.
  void add_gradients(bool joined) {
    bool adds = false;
    for (const std::int64_t width : widths_) {
      GemmProblem of_input = input_gradient(with_width(width));
      GemmProblem of_weight = weight_gradient(with_width(width));
      if (joined) {
        of_input.a.row = of_weight.a.row = plain_.n;
        of_input.addend = std::exchange(adds, true);
      } else if (plain_.layout == Layout::nn) {  // the weight's gradient is stored as the weight is
        of_input.layout = Layout::nt;
        std::swap(of_weight.m, of_weight.n);
      } else if (width == 1) {  // a single column is read as a row
        of_input.layout = Layout::tn;
        if (plain_.m > 1) of_weight.layout = Layout::nn;
      }
      add(of_input, " dgrad");
      add(of_weight, " wgrad");
    }
  }

  std::vector<AcceleratedCall> finish() && { return std::move(calls_); }

 private:
  [[nodiscard]] GemmProblem with_width(std::int64_t width) const {
    GemmProblem problem = plain_;
    problem.n = width;
    return problem;
  }

  std::string name_;
  GemmProblem plain_;
  std::vector<std::int64_t> widths_;
  std::vector<AcceleratedCall> calls_;
};

}  // namespace

std::vector<AcceleratedCall> accelerated_calls(const Model& model, const Linear& linear,
                                               const GemmProblem& plain, const ShapeOptions& options) {
  if (plain.batch != 1) return {};
  const std::optional<Fusions> known = fusions_of(model.family);
  const Fusions fusions = known.value_or(Fusions{});
  GemmProblem stored = plain;
  if (fusions.conv1d && linear.role != Linear::Role::head) stored.layout = Layout::nn;
  stored.addend = fusions.residuals && (linear.name == "attention_out" || linear.name == "down");

  CallList calls(linear, stored, options.tp);
  const bool joined = fusions.qkv && linear.name == "qkv" && calls.can_join();
  const bool activates = linear.role == Linear::Role::mlp && (calls.can_join() || fusions.conv1d);
  if (joined) {
    calls.add_joined(Activation::none);
    if (fusions.norms_qk && plain.m * linear.outputs[1].size(options.tp) > kMostJoinedKeys)
      calls.add_apart(Activation::none);
  } else if (activates && linear.swiglu) {
    calls.add_joined(Activation::swiglu);
  } else {
    calls.add_apart(activates ? linear.activation : Activation::none);
  }
  // An activation's gradient needs the bare product, and so does an MLP whose code is not the usual one.
  if (activates && (options.training || !known)) calls.add_apart(Activation::none);
  if (options.training) calls.add_gradients(joined);
  if (options.training && fusions.qkv && activates) {  // the fused step, whose gate is a pass of its own
    calls.add_joined(Activation::none);
    calls.add_gradients(true);
  }
  if (options.training && joined) {  // a hook, or an adapter such as DoRA, keeps its layer apart
    calls.add_apart(Activation::none);
    calls.add_gradients(false);
  }
  return std::move(calls).finish();
}

}  // namespace warpwright
