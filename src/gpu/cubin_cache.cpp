#include "gpu/cubin_cache.hpp"

#include <fmt/format.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <map>
#include <mutex>
#include <set>

#include "base/files.hpp"
#include "base/log.hpp"
#include "base/parallel.hpp"
#include "gpu/shared_library.hpp"

namespace warpwright::gpu {
namespace fs = std::filesystem;
namespace {

constexpr std::size_t kTrailerBytes = 16;

struct State {
  std::mutex mutex;
  std::set<fs::path> added_folders;
  std::map<std::string, std::shared_future<std::string>> compiled;  // by file name; failures too
  std::atomic<std::uint64_t> compilations = 0;
};

State& state() {
  static State instance;
  return instance;
}

std::string compile_into_cache(const KernelSource& source) {
  const Compilation compilation = compile(source);
  ++state().compilations;
  if (const std::string defects = compilation.defects(); !defects.empty()) {
    throw std::runtime_error(fmt::format("{} compiled with defects:\n{}", source.name, defects));
  }
  try {
    write_cubin(default_cache_folder(), source, compilation.cubin);
  } catch (const std::system_error& error) {
    warn_once(fmt::format("kernels cannot be cached in {} ({}); set WARPWRIGHT_CACHE to another folder",
                          default_cache_folder().string(), error.code().message()));
  }
  return compilation.cubin;
}

}  // namespace

std::string cubin_file_name(const KernelSource& source) { return source_fingerprint(source) + ".cubin"; }

std::optional<std::string> read_cubin(const fs::path& folder, const KernelSource& source) {
  std::optional<std::string> content = read_file(folder / cubin_file_name(source));
  if (!content || content->size() <= kTrailerBytes) return std::nullopt;
  const std::string trailer = content->substr(content->size() - kTrailerBytes);
  content->resize(content->size() - kTrailerBytes);
  if (trailer != fingerprint(*content)) return std::nullopt;
  return content;
}

void write_cubin(const fs::path& folder, const KernelSource& source, const std::string& cubin) {
  write_file_atomically(folder / cubin_file_name(source), cubin + fingerprint(cubin));
}

std::optional<fs::path> shipped_cubin_folder() {
  for (const char* relative : {"cubins", "../cubins", "../share/warpwright/cubins"}) {
    std::error_code ignored;
    if (const fs::path folder = own_folder() / relative; fs::is_directory(folder, ignored)) {
      return folder.lexically_normal();
    }
  }
  return std::nullopt;
}

void add_cubin_folder(const fs::path& folder) {
  const std::scoped_lock lock(state().mutex);
  state().added_folders.insert(folder);
}

std::optional<std::string> find_cubin(const KernelSource& source) {
  std::vector<fs::path> folders{default_cache_folder()};
  if (const auto shipped = shipped_cubin_folder()) folders.push_back(*shipped);
  std::shared_future<std::string> compiled;
  {
    const std::scoped_lock lock(state().mutex);
    folders.insert(folders.end(), state().added_folders.begin(), state().added_folders.end());
    const auto found = state().compiled.find(cubin_file_name(source));
    if (found != state().compiled.end()) compiled = found->second;
  }
  if (compiled.valid() && compiled.wait_for(std::chrono::seconds(0)) == std::future_status::ready) {
    try {
      return compiled.get();
    } catch (const std::runtime_error&) {
      return std::nullopt;
    }
  }
  for (const fs::path& folder : folders) {
    if (auto cubin = read_cubin(folder, source)) return cubin;
  }
  return std::nullopt;
}

std::string obtain_cubin(const KernelSource& source) {
  if (auto cubin = find_cubin(source)) return *cubin;
  // Threads that want the same kernel wait for the first one's result.
  std::packaged_task<std::string()> task([&] { return compile_into_cache(source); });
  std::unique_lock lock(state().mutex);
  const auto [entry, first] = state().compiled.try_emplace(cubin_file_name(source), task.get_future());
  const std::shared_future<std::string> result = entry->second;
  lock.unlock();
  if (first) task();
  return result.get();
}

std::vector<std::string> obtain_cubins(const std::vector<KernelSource>& sources) {
  std::vector<std::string> failures(sources.size());
  parallel_for(sources.size(), [&](std::size_t i) {
    try {
      obtain_cubin(sources[i]);
    } catch (const std::exception& error) {
      failures[i] = error.what();
    }
  });
  return failures;
}

CompileAhead::CompileAhead(std::vector<KernelSource> sources)
    : thread_([sources = std::move(sources)](const std::stop_token& stop) {
        // The thread that feeds the GPU must not wait for a core. On Linux this is inherited by the pool
        // alone.
        ::setpriority(PRIO_PROCESS, static_cast<id_t>(::gettid()), 10);
        std::set<std::string> seen;
        std::vector<KernelSource> distinct;
        std::ranges::copy_if(sources, std::back_inserter(distinct),
                             [&](const KernelSource& source) { return seen.insert(source.text).second; });
        parallel_for(distinct.size(), [&](std::size_t i) {
          if (!stop.stop_requested()) obtain_cubins({distinct[i]});  // whoever needs it hears of a failure
        });
      }) {}

std::uint64_t compilation_count() { return state().compilations; }

}  // namespace warpwright::gpu
