// A stand-in for the library that works on CPU tensors with plain loops, behind the real binding. It lets
// the tests check strides, gradients and tracing on a machine with no GPU.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/string.h>

#include <atomic>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <numbers>
#include <set>
#include <stdexcept>
#include <thread>
#include <utility>

#include "gpu/device.hpp"
#include "ops/gemm/problem.hpp"
#include "ops/gemm/problem_json.hpp"
#include "ops/norm/reference.hpp"
#include "ops/quantize/reference.hpp"
#include "tensor.hpp"
#include "tune/counters.hpp"
#include "warpwright/gemm.hpp"

namespace warpwright {
namespace {

std::uint64_t generation = 0;
std::uint64_t plans_made = 0;
std::uint64_t launches = 0;
std::set<std::string> launched;
GemmProblem last_problem;
GemmArguments last_arguments;
PlanOptions last_options;
std::chrono::milliseconds planning_time{0};
std::atomic<int> planning_threads = 0;

// Stands for the library's statics, which must outlive all planning.
void abort_if_planning() {
  if (planning_threads > 0) std::abort();
}

std::int64_t index_of(const Storage& stored, std::int64_t matrix, std::int64_t row, std::int64_t column,
                      bool transposed = false) {
  if (transposed) std::swap(row, column);
  return matrix * stored.batch_stride + row * stored.row_stride + column;
}

double activate(Activation activation, double x) {
  switch (activation) {
    case Activation::relu:
      return std::max(x, 0.0);
    case Activation::gelu:
      return x / 2 * (1 + std::erf(x / std::numbers::sqrt2));
    case Activation::gelu_tanh:
    case Activation::geglu:
      return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    case Activation::clamped_swiglu:
      return std::min(x, 7.0) / (1 + std::exp(-1.702 * std::min(x, 7.0)));
    case Activation::silu:
    case Activation::swiglu:
      return x / (1 + std::exp(-x));
    default:
      return x;
  }
}

double scale_at(const Scales& scales, Scaling scaling, std::int64_t matrix, std::int64_t row,
                std::int64_t k) {
  if (scales.data == nullptr) return 1;
  return scales
      .data[matrix * scales.batch_stride + (scaling == Scaling::tensor ? 0 : row * scales.row_stride) +
            (scaling == Scaling::block ? k / kScaleBlock * scales.k_stride : 0)];
}

double biased_product(const GemmProblem& problem, const GemmArguments& arguments, std::int64_t matrix,
                      std::int64_t row, std::int64_t column) {
  std::int64_t b_matrix = matrix;
  if (problem.experts > 0) {
    while (b_matrix < problem.experts && arguments.ends[b_matrix] <= row) ++b_matrix;
    if (b_matrix == problem.experts) return 0;
  }
  const std::int64_t first_bias = problem.experts > 0 ? b_matrix * problem.n : 0;
  double sum = problem.bias ? load_number(arguments.bias, first_bias + column, output_type(problem)) : 0;
  int part = 0;
  while (column >= part_width(problem, part)) column -= part_width(problem, part++);
  const Storage a = storage_a(problem);
  const Storage b = storage_b(problem);
  const DType b_dtype = b_type(problem);
  const std::int64_t scale_row = problem.scaling == Scaling::block ? column / kScaleBlock : column;
  const std::int64_t a_first = index_of(a, matrix, row, 0, a_transposed(problem.layout));
  const std::int64_t a_step = index_of(a, 0, 0, 1, a_transposed(problem.layout));
  const std::int64_t b_first = index_of(b, b_matrix, 0, column, b_transposed(problem.layout));
  const std::int64_t b_step = index_of(b, 0, 1, 0, b_transposed(problem.layout));
  const void* const b_data = arguments.b.at(part);
  if (is_packed(problem.packing)) {
    const auto* packed = static_cast<const u8*>(b_data) + b_matrix * std::llround(b_matrix_bytes(problem));
    for (std::int64_t k = 0; k < problem.k; ++k) {
      sum += load_number(arguments.a, a_first + k, problem.dtype) *
             packed_value(problem.packing, packed, column, k, problem.k);
    }
    return sum;
  }
  const Scales& b_scales = part == 0 ? arguments.b_scales : arguments.part_scales.at(part - 1);
  const bool scaled = arguments.a_scales.data != nullptr || b_scales.data != nullptr;
  std::int64_t first_k = 0;
  std::int64_t end_k = problem.grouped_k ? 0 : problem.k;
  for (std::int64_t group = 0; problem.grouped_k && group <= matrix; ++group)
    first_k = std::exchange(end_k, std::clamp<std::int64_t>(arguments.ends[group], end_k, problem.k));
  for (std::int64_t k = first_k; k < end_k; ++k) {
    const double scale = scaled ? scale_at(arguments.a_scales, problem.scaling, matrix, row, k) *
                                      scale_at(b_scales, problem.scaling, b_matrix, scale_row, k)
                                : 1;
    sum += scale * load_number(arguments.a, a_first + k * a_step, problem.dtype) *
           load_number(b_data, b_first + k * b_step, b_dtype);
  }
  return sum;
}

}  // namespace

int gpu::sm_limit_on(Stream /*stream*/, int limit) { return limit; }

std::uint64_t plan_generation() { return generation; }

namespace python {

void bind_gemm(nanobind::module_& module);
void bind_moe(nanobind::module_& module);
void bind_pack(nanobind::module_& module);
void bind_program(nanobind::module_& module);
void bind_quantize(nanobind::module_& module);
void bind_training(nanobind::module_& module);

int device_type() { return nanobind::device::cpu::value; }

}  // namespace python

struct GemmPlan::State {
  GemmProblem problem;
  PlanOptions options;
};

GemmPlan::GemmPlan(const GemmProblem& problem, const PlanOptions& options)
    : state_(std::make_shared<State>(State{problem, options})) {
  validate(problem);
  if (const auto why = why_no_tensor_core_takes(problem)) throw std::invalid_argument(*why);
  ++planning_threads;
  std::this_thread::sleep_for(planning_time);
  --planning_threads;
  ++plans_made;
}

// An odd size for some problems, and none for the rest.
std::size_t GemmPlan::workspace_bytes(const GemmArguments& /*arguments*/) const {
  return state_->problem.k > state_->problem.n ? 1001 : 0;
}

void GemmPlan::launch(const GemmArguments& given, Workspace workspace, Stream /*stream*/) const {
  const GemmProblem& problem = state_->problem;
  if (workspace.bytes != workspace_bytes()) throw std::runtime_error("the workspace has the wrong size");
  if (workspace.bytes != 0) std::memset(workspace.data, 0xff, workspace.bytes);
  ++launches;
  if (problem != last_problem || launched.empty()) launched.insert(warpwright::describe(canonical(problem)));
  last_problem = problem;
  last_arguments = given;
  GemmArguments arguments = given;
  std::vector<std::uint16_t> normed(problem.norm ? problem.m * problem.k : 0);
  if (problem.norm) {
    norm::compute_reference({problem.m, problem.k, problem.dtype}, {given.a, given.norm, normed.data()});
    arguments.a = normed.data();
    if (given.normed != nullptr) std::ranges::copy(normed, static_cast<std::uint16_t*>(given.normed));
  }
  last_options = state_->options;
  const Storage d = storage_d(problem);
  for (std::int64_t element = 0; element < d.batch * d.rows * d.columns; ++element) {
    const std::int64_t matrix = element / d.columns / d.rows;
    const std::int64_t row = element / d.columns % d.rows;
    const std::int64_t column = element % d.columns;
    double value = activate(problem.activation, biased_product(problem, arguments, matrix, row, column));
    if (is_gated(problem.activation)) {
      const double up = biased_product(problem, arguments, matrix, row, column + d.columns);
      value *= problem.activation == Activation::clamped_swiglu ? std::clamp(up, -7.0, 7.0) + 1 : up;
    }
    if (problem.addend) {
      value += arguments.beta * load_number(arguments.c, index_of(storage_c(problem), matrix, row, column),
                                            output_type(problem));
    }
    store_number(arguments.d, index_of(d, matrix, row, column), output_type(problem),
                 static_cast<float>(value));
  }
}

struct QuantizePlan::State {
  QuantizeProblem problem;
};

QuantizePlan::QuantizePlan(const QuantizeProblem& problem, const PlanOptions& /*options*/)
    : state_(std::make_shared<State>(State{problem})) {
  quantize::validate(problem);
}

std::size_t QuantizePlan::workspace_bytes() const {
  return state_->problem.group == ScaleGroup::tensor ? 6 : 0;
}

void QuantizePlan::launch(const QuantizeArguments& arguments, Workspace workspace, Stream /*stream*/) const {
  if (workspace.bytes != workspace_bytes()) throw std::runtime_error("the workspace has the wrong size");
  quantize::validate(state_->problem, arguments);
  quantize::compute_reference(state_->problem, arguments);
}

}  // namespace warpwright

NB_MODULE(host_core, module) {
  namespace ww = warpwright;
  ww::python::bind_gemm(module);
  ww::python::bind_moe(module);
  nanobind::set_leak_warnings(false);
  ww::python::bind_pack(module);
  ww::python::bind_program(module);
  ww::python::bind_quantize(module);
  ww::python::bind_training(module);
  module.def("launches", [] { return ww::launches; });
  module.def("plans_made", [] { return ww::plans_made; });
  module.def("planning_threads", [] { return ww::planning_threads.load(); });
  module.def("forget_planning_threads", [] { ww::planning_threads = 0; });
  module.def("plan_slowly", [](int milliseconds) {
    ww::planning_time = std::chrono::milliseconds(milliseconds);
    return std::atexit(ww::abort_if_planning) == 0;
  });
  module.def("store_a_winner", [] { ++ww::generation; });
  module.def("take_launched", [] { return std::exchange(ww::launched, {}); });
  module.def("last_problem", [] { return describe(ww::last_problem); });
  module.def("last_problem_json", [] { return problem_to_json(ww::last_problem).dump(); });
  module.def("last_addresses", [] {
    const auto address = [](const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); };
    const ww::GemmArguments& last = ww::last_arguments;
    return nanobind::make_tuple(address(last.a), address(last.b[0]), address(last.a_scales.data),
                                address(last.b_scales.data));
  });
  module.def("last_settings", [] {
    return nanobind::make_tuple(ww::last_options.tune, ww::last_options.sm_limit,
                                ww::last_options.batch_invariant);
  });
}
