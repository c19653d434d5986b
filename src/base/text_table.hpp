// Aligned columns for a terminal.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace warpwright {

// Control characters become '?', so that text from a user's file cannot steer the terminal.
std::string printable(std::string_view text);

// The first row is the header. `alignment` has an 'l' or an 'r' for each column. Cells are made printable.
std::string text_table(std::string_view alignment, const std::vector<std::vector<std::string>>& rows);

}  // namespace warpwright
