// Compiled kernels on disk. Needs no GPU.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "gpu/compiler.hpp"

namespace warpwright::gpu {

// Files are named by the source's fingerprint and end in their own, so a stale or damaged one is a miss.
std::string cubin_file_name(const KernelSource& source);
std::optional<std::string> read_cubin(const std::filesystem::path& folder, const KernelSource& source);
void write_cubin(const std::filesystem::path& folder, const KernelSource& source, const std::string& cubin);

// The folder of cubins that came with the package, if there is one.
std::optional<std::filesystem::path> shipped_cubin_folder();

// Also looks in `folder` from now on. A store names its own this way.
void add_cubin_folder(const std::filesystem::path& folder);

// From memory, the shipped set, the user's cache or an added folder. Never compiles.
std::optional<std::string> find_cubin(const KernelSource& source);

// Found, or else compiled and cached. A kernel with defects is refused: it throws.
std::string obtain_cubin(const KernelSource& source);

// The same for many, on all cores. Gives each source's failure, empty where there was none.
std::vector<std::string> obtain_cubins(const std::vector<KernelSource>& sources);

// Obtains cubins in the background, in order, so that the GPU can time one problem's kernels while the next
// problem's compile. Its destructor abandons those that have not been started.
class CompileAhead {
 public:
  explicit CompileAhead(std::vector<KernelSource> sources);

 private:
  std::jthread thread_;
};

std::uint64_t compilation_count();

}  // namespace warpwright::gpu
