// From a config's settings to a model.
#pragma once

#include <string>

#include "workload/model.hpp"
#include "workload/models/settings.hpp"

namespace warpwright {

// Throws std::invalid_argument, naming the key, unless `settings` describe a language model.
Model build_model(const Settings& settings, std::string name);

}  // namespace warpwright
