// A stand-in for the library that multiplies CPU tensors with plain loops, behind the real binding. It lets
// the tests check strides, gradients and tracing on a machine with no GPU.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>

#include <bit>
#include <cmath>
#include <cstring>
#include <numbers>
#include <stdexcept>

#include "api/generation.hpp"
#include "areas.hpp"
#include "base/problem.hpp"
#include "tensor.hpp"
#include "warpwright/gemm.hpp"

namespace warpwright {
namespace {

std::uint64_t generation = 0;
std::uint64_t plans_made = 0;
std::uint64_t launches = 0;
GemmProblem last_problem;
PlanOptions last_options;

double load(const void* data, std::int64_t index, DType dtype) {
  if (dtype != DType::bf16) return static_cast<const float*>(data)[index];
  return std::bit_cast<float>(std::uint32_t{static_cast<const std::uint16_t*>(data)[index]} << 16);
}

void store(void* data, std::int64_t index, DType dtype, float value) {
  if (dtype == DType::bf16) {
    const auto bits = std::bit_cast<std::uint32_t>(value);
    static_cast<std::uint16_t*>(data)[index] = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  } else {
    static_cast<float*>(data)[index] = value;
  }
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
      return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    case Activation::silu:
    case Activation::swiglu:
      return x / (1 + std::exp(-x));
    default:
      return x;
  }
}

double biased_product(const GemmProblem& problem, const GemmArguments& arguments, std::int64_t matrix,
                      std::int64_t row, std::int64_t column) {
  double sum = problem.bias ? load(arguments.bias, column, problem.dtype) : 0;
  int part = 0;
  while (column >= part_width(problem, part)) column -= part_width(problem, part++);
  const Storage a = storage_a(problem);
  const Storage b = storage_b(problem);
  for (std::int64_t k = 0; k < problem.k; ++k) {
    sum += load(arguments.a, index_of(a, matrix, row, k, a_transposed(problem.layout)), problem.dtype) *
           load(arguments.b.at(part), index_of(b, matrix, k, column, b_transposed(problem.layout)),
                problem.dtype);
  }
  return sum;
}

}  // namespace

std::uint64_t plan_generation() { return generation; }

int python::device_type() { return nanobind::device::cpu::value; }

struct GemmPlan::State {
  GemmProblem problem;
  PlanOptions options;
};

GemmPlan::GemmPlan(const GemmProblem& problem, const PlanOptions& options)
    : state_(std::make_shared<State>(State{problem, options})) {
  validate(problem);
  if (problem.dtype == DType::fp16) throw std::invalid_argument("the host product has no fp16");
  ++plans_made;
}

// An odd size for some problems, and none for the rest.
std::size_t GemmPlan::workspace_bytes(const GemmArguments& /*arguments*/) const {
  return state_->problem.k > state_->problem.n ? 1001 : 0;
}

void GemmPlan::launch(const GemmArguments& arguments, Workspace workspace, Stream /*stream*/) const {
  const GemmProblem& problem = state_->problem;
  if (workspace.bytes != workspace_bytes()) throw std::runtime_error("the workspace has the wrong size");
  if (workspace.bytes != 0) std::memset(workspace.data, 0xff, workspace.bytes);
  ++launches;
  last_problem = problem;
  last_options = state_->options;
  const Storage d = storage_d(problem);
  for (std::int64_t element = 0; element < d.batch * d.rows * d.columns; ++element) {
    const std::int64_t matrix = element / d.columns / d.rows;
    const std::int64_t row = element / d.columns % d.rows;
    const std::int64_t column = element % d.columns;
    double value = activate(problem.activation, biased_product(problem, arguments, matrix, row, column));
    if (problem.activation == Activation::swiglu) {
      value *= biased_product(problem, arguments, matrix, row, column + d.columns);
    }
    if (problem.addend) {
      value += arguments.beta *
               load(arguments.c, index_of(storage_c(problem), matrix, row, column), problem.dtype);
    }
    store(arguments.d, index_of(d, matrix, row, column), problem.dtype, static_cast<float>(value));
  }
}

}  // namespace warpwright

NB_MODULE(host_core, module) {
  namespace ww = warpwright;
  ww::python::bind_gemm(module);
  module.def("launches", [] { return ww::launches; });
  module.def("plans_made", [] { return ww::plans_made; });
  module.def("store_a_winner", [] { ++ww::generation; });
  module.def("last_problem", [] { return describe(ww::last_problem); });
  module.def("last_settings", [] {
    return nanobind::make_tuple(ww::last_options.tune, ww::last_options.sm_limit,
                                ww::last_options.batch_invariant);
  });
}
