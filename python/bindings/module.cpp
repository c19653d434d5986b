#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include "areas.hpp"
#include "tensor.hpp"
#include "warpwright/plan.hpp"

namespace nb = nanobind;

int warpwright::python::device_type() { return nb::device::cuda::value; }

NB_MODULE(_core, module) {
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
  warpwright::python::bind_classic(module);
  warpwright::python::bind_gemm(module);
  warpwright::python::bind_mfu(module);
  warpwright::python::bind_mhc(module);
  warpwright::python::bind_quantize(module);
}
