// The counts behind warpwright::stats().
#pragma once

#include <cstdint>

#include "warpwright/plan.hpp"

namespace warpwright::tune {

// Where a plan came from.
enum class Origin : std::uint8_t { hit, neighbour, miss };

void count_launch(Origin origin, bool fallback);

Stats current_stats();

}  // namespace warpwright::tune
