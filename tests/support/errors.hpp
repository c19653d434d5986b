#pragma once

#include <gmock/gmock.h>

#include <stdexcept>
#include <string>

namespace warpwright::test {

// Matches a callable that throws std::invalid_argument with `text` in its message.
inline auto RefusesWith(const std::string& text) {
  return testing::ThrowsMessage<std::invalid_argument>(testing::HasSubstr(text));
}

}  // namespace warpwright::test
