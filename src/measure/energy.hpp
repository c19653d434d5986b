// What a call takes in time and energy when it has the card to itself for long.
#pragma once

#include <optional>
#include <vector>

#include "measure/nvml.hpp"
#include "measure/testbed.hpp"

namespace warpwright::measure {

struct Consumption {
  double time_us = 0;
  std::optional<double> joules;  // of the whole card; nothing where NVML does not count them
};

// Each call has two turns of about 0.7 s, one in each direction through the list, and the last half second of
// each counts. `copies` is how many sets of operands they rotate through.
std::vector<Consumption> consumption(const std::vector<Call>& calls, int copies, const CardMonitor& monitor,
                                     Stream stream);

}  // namespace warpwright::measure
