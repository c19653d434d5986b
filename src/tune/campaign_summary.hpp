// What `tune` prints.
#pragma once

#include <string>

#include "base/problem_json.hpp"
#include "tune/campaign.hpp"

namespace warpwright::tune {

std::string summary_text(const Campaign& campaign);
Json summary_json(const Campaign& campaign);

}  // namespace warpwright::tune
