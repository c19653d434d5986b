#include "base/files.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <random>
#include <sstream>
#include <system_error>

namespace warpwright {
namespace fs = std::filesystem;
namespace {

bool write_all(int descriptor, std::string_view content) {
  while (!content.empty()) {
    const ssize_t written = ::write(descriptor, content.data(), content.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) content.remove_prefix(static_cast<std::size_t>(written));
  }
  return ::fsync(descriptor) == 0;
}

fs::path xdg_folder(const char* variable, const char* under_home) {
  if (const auto folder = environment(variable); folder && fs::path(*folder).is_absolute()) return *folder;
  return fs::path(environment("HOME").value_or(".")) / under_home;
}

}  // namespace

std::optional<std::string> read_file(const fs::path& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) return std::nullopt;
  std::ostringstream content;
  content << file.rdbuf();
  return std::move(content).str();
}

void write_file_atomically(const fs::path& path, std::string_view content) {
  const auto failure = [&](int code) {
    return std::system_error(code, std::generic_category(), "cannot write " + path.string());
  };
  std::error_code error;
  if (path.has_parent_path()) fs::create_directories(path.parent_path(), error);
  if (error) throw failure(error.value());

  // Process ids repeat between the hosts that share a folder, so the name is random.
  std::random_device random;
  const fs::path temporary = path.parent_path() / fmt::format(".{:08x}{:08x}.tmp", random(), random());
  const int descriptor = ::open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor < 0) throw failure(errno);
  int code = write_all(descriptor, content) ? 0 : errno;
  if (::close(descriptor) != 0 && code == 0) code = errno;
  if (code == 0 && ::rename(temporary.c_str(), path.c_str()) != 0) code = errno;
  if (code != 0) {
    ::unlink(temporary.c_str());
    throw failure(code);
  }
}

std::vector<fs::path> visible_files(const fs::path& folder) {
  std::vector<fs::path> files;
  std::error_code error;
  for (fs::directory_iterator at(folder, error); !error && at != fs::directory_iterator();
       at.increment(error)) {
    if (!at->path().filename().string().starts_with('.')) files.push_back(at->path());
  }
  std::ranges::sort(files);
  return files;
}

std::optional<std::string> environment(const char* variable) {
  const char* value = std::getenv(variable);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

fs::path default_store_folder() {
  if (const auto folder = environment("WARPWRIGHT_STORE")) return *folder;
  return xdg_folder("XDG_DATA_HOME", ".local/share") / "warpwright" / "store";
}

fs::path default_cache_folder() {
  if (const auto folder = environment("WARPWRIGHT_CACHE")) return *folder;
  return xdg_folder("XDG_CACHE_HOME", ".cache") / "warpwright" / "cubins";
}

std::string fingerprint(std::string_view content) {
  std::uint64_t hash = 0xcbf29ce484222325;  // 64-bit FNV-1a
  for (const char byte : content) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001b3;
  return fmt::format("{:016x}", hash);
}

}  // namespace warpwright
