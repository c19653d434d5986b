#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include "tensor.hpp"
#include "warpwright/plan.hpp"

namespace nb = nanobind;

namespace warpwright::python {

int device_type() { return nb::device::cuda::value; }

// Declares and calls the `bind_<name>` that <name>.cpp defines.
#define WW_BIND(name)             \
  void bind_##name(nb::module_&); \
  bind_##name(module)

static void bind_all(nb::module_& module) {
  WW_BIND(classic);
  WW_BIND(fusions);
  WW_BIND(gemm);
  WW_BIND(mfu);
  WW_BIND(mhc);
  WW_BIND(moe);
  WW_BIND(pack);
  WW_BIND(program);
  WW_BIND(quantize);
  WW_BIND(training);
}

}  // namespace warpwright::python

NB_MODULE(_core, module) {
  nb::set_leak_warnings(false);  // a model that outlives the interpreter keeps its programs
  module.attr("__version__") = WARPWRIGHT_VERSION;
  module.def("stats", [] {
    const warpwright::Stats counts = warpwright::stats();
    nb::dict result;
    result["hits"] = counts.hits;
    result["neighbours"] = counts.neighbours;
    result["misses"] = counts.misses;
    result["fallbacks"] = counts.fallbacks;
    result["compilations"] = counts.compilations;
    return result;
  });
  warpwright::python::bind_all(module);
}
