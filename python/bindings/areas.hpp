// Each area of the module has one source file, one line here and one in module.cpp.
#pragma once

#include <nanobind/nanobind.h>

namespace warpwright::python {

void bind_classic(nanobind::module_& module);
void bind_gemm(nanobind::module_& module);
void bind_mfu(nanobind::module_& module);
void bind_mhc(nanobind::module_& module);
void bind_quantize(nanobind::module_& module);

}  // namespace warpwright::python
