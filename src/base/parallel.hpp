#pragma once

#include <cstddef>
#include <functional>

namespace warpwright {

std::size_t core_count();  // that this process may use

// Calls `body`, which must not throw, for 0 to count - 1 on all those cores.
void parallel_for(std::size_t count, const std::function<void(std::size_t)>& body);

}  // namespace warpwright
