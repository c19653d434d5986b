// The launches of a `PackPlan`. The Python side has checked the published arrays and made the outputs.
#include "warpwright/pack.hpp"

#include <nanobind/nanobind.h>
#include <nanobind/stl/string_view.h>

#include <functional>
#include <numeric>

#include "ops/pack/problem.hpp"
#include "packing.hpp"
#include "plan_cache.hpp"

namespace nb = nanobind;

namespace warpwright::python {
namespace {

struct PackHash {
  std::size_t operator()(const PackProblem& problem) const {
    return hash_sizes({problem.n, problem.k, problem.batch});
  }
};

// A packed weight, with its plan.
struct PackedWeight {
  PackedWeight(nb::handle tensor, std::string_view packing, std::int64_t n, std::int64_t k)
      : data(view(tensor)), plan(plan_for(data, {.n = n, .k = k, .packing = parse_packing(packing)})) {}

  static PackPlan plan_for(const TensorView& data, PackProblem problem) {
    if (!holds_packed(data, problem.packing, problem.n, problem.k)) {
      throw std::invalid_argument(fmt::format("the data is not that of a packed {}x{} weight in {}",
                                              problem.n, problem.k, describe(problem.packing)));
    }
    problem.batch = std::reduce(data.shape.begin(), data.shape.end() - 2, i64{1}, std::multiplies());
    return cached_plan<PackPlan, PackHash>(problem, {.device = data.device});
  }

  TensorView data;
  PackPlan plan;
};

template <class Data>
FourBitArrays<Data> arrays_of(nb::handle codes, nb::handle scales, nb::handle zeros) {
  return {view(codes).data, view(scales).data, zeros.is_none() ? nullptr : view(zeros).data};
}

std::int64_t strip_bytes(std::string_view packing, std::int64_t n, std::int64_t k, std::int64_t batch) {
  const PackProblem problem{n, k, batch, parse_packing(packing)};
  pack::validate(problem);
  return pack::layout_of(problem).strip_bytes(k);
}

void pack_into(nb::handle data, std::string_view packing, std::int64_t n, std::int64_t k, nb::handle codes,
               nb::handle scales, nb::handle zeros) {
  const PackedWeight weight(data, packing, n, k);
  weight.plan.pack(arrays_of<const void>(codes, scales, zeros), weight.data.data,
                   current_stream(weight.data.device));
}

void unpack_into(nb::handle data, std::string_view packing, std::int64_t n, std::int64_t k, nb::handle codes,
                 nb::handle scales, nb::handle zeros) {
  const PackedWeight weight(data, packing, n, k);
  weight.plan.unpack(weight.data.data, arrays_of<void>(codes, scales, zeros),
                     current_stream(weight.data.device));
}

void widen_into(nb::handle data, std::string_view packing, std::int64_t n, std::int64_t k,
                std::int64_t first_row, nb::handle output) {
  const PackedWeight weight(data, packing, n, k);
  const TensorView wide = view(output);
  weight.plan.widen(weight.data.data, first_row, wide.shape[wide.shape.size() - 2], wide.dtype.value(),
                    wide.data, current_stream(wide.device));
}

}  // namespace

void bind_pack(nb::module_& module) {
  using namespace nb::literals;
  module.def("strip_bytes", strip_bytes);
  module.def("pack", pack_into, "data"_a, "packing"_a, "n"_a, "k"_a, "codes"_a, "scales"_a, "zeros"_a.none());
  module.def("unpack", unpack_into, "data"_a, "packing"_a, "n"_a, "k"_a, "codes"_a, "scales"_a,
             "zeros"_a.none());
  module.def("widen", widen_into);
}

}  // namespace warpwright::python
