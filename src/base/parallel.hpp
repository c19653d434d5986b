#pragma once

#include <cstddef>
#include <functional>

namespace warpwright {

// Calls `body`, which must not throw, for 0 to count - 1 on the cores that this process may use.
void parallel_for(std::size_t count, const std::function<void(std::size_t)>& body);

}  // namespace warpwright
