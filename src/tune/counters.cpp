#include "tune/counters.hpp"

#include <array>
#include <atomic>

#include "gpu/cubin_cache.hpp"

namespace warpwright::tune {
namespace {

std::array<std::atomic<std::uint64_t>, 3> by_origin;
std::atomic<std::uint64_t> fallbacks;

}  // namespace

void count_launch(Origin origin, bool fallback) {
  by_origin.at(static_cast<std::size_t>(origin)).fetch_add(1, std::memory_order_relaxed);
  if (fallback) fallbacks.fetch_add(1, std::memory_order_relaxed);
}

Stats current_stats() {
  return {by_origin[0], by_origin[1], by_origin[2], fallbacks, gpu::compilation_count()};
}

}  // namespace warpwright::tune
