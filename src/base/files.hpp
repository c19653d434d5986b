// Whole files, and where ours live.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace warpwright {

// Nothing if the file cannot be opened.
std::optional<std::string> read_file(const std::filesystem::path& path);

// Writes under a temporary name, flushes, then renames: a reader sees the old file or the new one, whole.
// Creates missing folders. Temporary names start with a dot and end in ".tmp".
void write_file_atomically(const std::filesystem::path& path, std::string_view content);

// What a folder holds, sorted, without the names that start with a dot. Empty if it cannot be read.
std::vector<std::filesystem::path> visible_files(const std::filesystem::path& folder);

// An unset and an empty variable both give nothing.
std::optional<std::string> environment(const char* variable);

// WARPWRIGHT_STORE, else $XDG_DATA_HOME/warpwright/store.
std::filesystem::path default_store_folder();

// WARPWRIGHT_CACHE, else $XDG_CACHE_HOME/warpwright/cubins.
std::filesystem::path default_cache_folder();

// Sixteen hex digits that name `content`. Stable across releases; no defence against forgery.
std::string fingerprint(std::string_view content);

}  // namespace warpwright
