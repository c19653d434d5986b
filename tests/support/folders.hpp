// Folders that tests read and write.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <stdexcept>
#include <string>

namespace warpwright::test {

inline std::filesystem::path fixtures_folder() {
  return std::filesystem::path(WARPWRIGHT_SOURCE_DIR) / "tests" / "fixtures";
}

// Public sample files kept beside the checkout. A test that reads them skips where they are absent.
inline std::filesystem::path samples_folder() {
  if (const char* folder = std::getenv("WARPWRIGHT_SAMPLES")) return folder;
  return std::filesystem::path(WARPWRIGHT_SOURCE_DIR).parent_path() / "shared" / "data";
}

class TemporaryFolder {
 public:
  TemporaryFolder() {
    std::string pattern = (std::filesystem::temp_directory_path() / "warpwright-XXXXXX").string();
    if (::mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("cannot create " + pattern);
    path_ = pattern;
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace warpwright::test
