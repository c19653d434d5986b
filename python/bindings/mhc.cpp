// One launch of an mHC operator. The Python side has checked the arguments and made the outputs.
#include "warpwright/mhc.hpp"

#include <nanobind/nanobind.h>

#include <algorithm>
#include <stdexcept>
#include <string>

#include "gpu/device.hpp"
#include "ops/mhc/problem.hpp"
#include "plan_cache.hpp"
#include "tensor.hpp"

namespace nb = nanobind;

namespace warpwright::python {
namespace {

using Constants = std::tuple<float, float, float, float, int>;

struct ProblemHash {
  std::size_t operator()(const MhcProblem& problem) const {
    return hash_sizes({static_cast<int>(problem.op), problem.tokens, problem.hidden});
  }
};

bool is_packed(const TensorView& tensor, std::int64_t elements) {
  std::int64_t expected = 1;
  for (std::size_t axis = tensor.shape.size(); axis-- > 0;) {
    if (elements > 0 && tensor.shape[axis] > 1 && tensor.strides[axis] != expected) return false;
    expected *= tensor.shape[axis];
  }
  return expected == elements;
}

// The operators can be called directly, so this is the last guard against a launch past a tensor's end.
template <class Tensors>
Tensors pointers(const nb::dict& tensors, const MhcProblem& problem, int device) {
  Tensors all;
  for (const auto& [key, value] : tensors) {
    const mhc::Tensor tensor = mhc::parse_tensor(nb::cast<std::string_view>(key));
    const TensorView given = view(value);
    if (given.device != device || given.dtype != mhc::type(problem, tensor) ||
        !is_packed(given, mhc::elements(problem, tensor))) {
      throw std::invalid_argument(std::string(mhc::name(tensor)) +
                                  " does not have the device, type or size of " + mhc::describe(problem));
    }
    mhc::member(all, tensor) = given.data;
  }
  return all;
}

// Backward if there are gradients to write. `like` is a tensor with the streams' type.
void launch(std::string_view op, nb::handle like, const std::tuple<std::int64_t, int, std::int64_t>& sizes,
            const nb::dict& in, const nb::dict& out, const nb::dict& d_out, const nb::dict& d_in,
            const Constants& constants, const Settings& settings) {
  const TensorView first = view(like);
  const auto [tokens, streams, hidden] = sizes;
  const MhcProblem problem = mhc::canonical(
      {mhc::parse_operator(op), !d_in.empty(), tokens, hidden, streams, first.dtype.value_or(DType::fp32)});
  Stream stream = current_stream(first.device);
  PlanOptions options = plan_options(first.device, "native", settings);
  options.sm_limit = gpu::sm_limit_on(stream, options.sm_limit);
  const auto plan = cached_plan<MhcPlan, ProblemHash>(problem, options);
  const MhcArguments arguments{pointers<MhcTensors<const void>>(in, problem, first.device),
                               pointers<MhcTensors<void>>(out, problem, first.device),
                               pointers<MhcTensors<const void>>(d_out, problem, first.device),
                               pointers<MhcTensors<void>>(d_in, problem, first.device),
                               std::make_from_tuple<MhcConstants>(constants)};
  const Scratch scratch(like, plan.workspace_bytes());
  plan.launch(arguments, scratch.workspace(), stream);
}

}  // namespace

void bind_mhc(nb::module_& module) { module.def("mhc_launch", launch); }

}  // namespace warpwright::python
