// The products that a model runs.
#pragma once

#include "workload/collector.hpp"
#include "workload/model.hpp"

namespace warpwright {

// Adds one rank's products for each of the collector's token counts.
void collect_model(const Model& model, Collector& collector);

}  // namespace warpwright
