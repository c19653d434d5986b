#include "base/log.hpp"

#include <cstdio>
#include <mutex>
#include <set>

namespace warpwright {

void warn_once(const std::string& message) {
  static std::mutex mutex;
  static std::set<std::string> seen;
  const std::scoped_lock lock(mutex);
  if (seen.insert(message).second) std::fprintf(stderr, "warpwright: warning: %s\n", message.c_str());
}

}  // namespace warpwright
