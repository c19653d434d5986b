// The part of a run's report that is about its products.
#pragma once

#include "report/document.hpp"
#include "report/run.hpp"

namespace warpwright {

// Speedups, schedules, stability, the roofline and the counters.
void add_gemm_sections(Document& page, const Run& run);

}  // namespace warpwright
