// Flags whose value is a few sizes joined by 'x'.
#pragma once

#include <fmt/core.h>

#include <array>
#include <cctype>
#include <sstream>
#include <stdexcept>
#include <string>

#include "base/text_table.hpp"

namespace warpwright::cli {

template <std::size_t kCount>
std::array<int, kCount> parse_flag_sizes(const char* flag, const std::string& text, const char* example) {
  std::array<int, kCount> sizes{};
  std::istringstream stream("x" + text);
  bool valid = true;
  for (int& size : sizes) {
    unsigned char separator = 0;
    valid = valid && stream >> separator >> size && std::tolower(separator) == 'x' && size > 0;
  }
  if (char extra = 0; !valid || stream >> extra) {
    throw std::invalid_argument(fmt::format("{} takes {} positive sizes, such as {}, not '{}'", flag, kCount,
                                            example, printable(text)));
  }
  return sizes;
}

}  // namespace warpwright::cli
