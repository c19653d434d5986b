// Which kernels a call launches, read from a captured graph.
#pragma once

#include <functional>
#include <string>

#include "warpwright/export.hpp"

namespace warpwright::gpu {

// Each kernel's name, grid and block, as in "name<<<(2,66,1),(384,1,1)>>>", joined by " + ". Runs nothing.
std::string launches_of(Stream stream, const std::function<void()>& enqueue);

}  // namespace warpwright::gpu
