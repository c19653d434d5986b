// Messages for people, on stderr.
#pragma once

#include <string>

namespace warpwright {

// Prints "warpwright: warning: ..." the first time that this process meets `message`.
void warn_once(const std::string& message);

}  // namespace warpwright
