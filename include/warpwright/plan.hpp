// What planning any operation has in common. Bad arguments throw std::invalid_argument, and every other
// failure std::runtime_error.
#pragma once

#include <cstddef>
#include <cstdint>

#include "warpwright/export.hpp"

namespace warpwright {

enum class Backend : std::uint8_t {
  automatic,  ///< the best of the two below; never waits for the compiler unless tuning
  native,     ///< our kernels alone; throws if none fits
  cublaslt,   ///< none of our product kernels
};

struct PlanOptions {
  int device = 0;
  Backend backend = Backend::automatic;
  /// Times candidates on scratch data if the store has no winner. Not allowed while this thread captures a
  /// graph.
  bool tune = false;
  /// Occupy at most this many SMs, to leave room for communication. 0: all. To cuBLASLt it is a hint.
  /// A product or mHC operator that is planned while a green context is current keeps to that context's SMs.
  int sm_limit = 0;
  /// Makes a row's bits independent of the other rows and of their number. Implies our kernels.
  bool batch_invariant = false;
  std::size_t workspace_limit = std::size_t{32} << 20;
  /// Other kernels may hold SMs. Our products then queue several shorter blocks for each, so that the free
  /// ones share the work, with the same bits. mHC's projections leave 16 SMs free, which changes the order of
  /// the sums in its parameters' gradients. It does nothing under `sm_limit`.
  bool beside_collectives = false;

  bool operator==(const PlanOptions&) const = default;
};

/// Device scratch, aligned to 256 bytes, that nothing else uses while the launch runs. It need not be zeroed.
struct Workspace {
  void* data = nullptr;
  std::size_t bytes = 0;
};

/// Counts for this process. Each launch adds one to `hits`, `neighbours` or `misses`.
struct Stats {
  std::uint64_t hits = 0;          ///< served by the winner tuned for that very problem
  std::uint64_t neighbours = 0;    ///< served by the winner of a nearby token count
  std::uint64_t misses = 0;        ///< served untuned
  std::uint64_t fallbacks = 0;     ///< of all those, sent to cuBLASLt because our kernels could not take them
  std::uint64_t compilations = 0;  ///< kernels that NVRTC compiled
};

WARPWRIGHT_API Stats stats();

}  // namespace warpwright
