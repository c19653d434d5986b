// Names an mHC kernel, and gives the source that NVRTC builds it from.
#pragma once

#include <array>
#include <cstdint>

#include "gpu/compiler.hpp"
#include "kernels/mhc/params.hpp"

namespace warpwright::mhc {

// The device functions of kernels/mhc.
enum class Entry : std::uint8_t {
  pre_mix_forward,
  pre_mix_backward,
  post_mix_forward,
  post_mix_backward,
  expand_forward,
  expand_backward,
  sinkhorn_forward,
  sinkhorn_backward,
  gates_forward,
  gates_backward,
  slab_forward,
  slab_backward,
  sum_parts,
  sum_tokens,
  split_norm_weight,
  clear_exchange,
};

// An entry and its template argument. Cheap to make and compare, since every launch looks its kernels up by
// it.
class KernelSpec {
 public:
  explicit KernelSpec(Entry entry) : entry_(entry) {}
  KernelSpec(Entry entry, int streams) : entry_(entry), streams_(streams) {}
  KernelSpec(Entry entry, Element element) : entry_(entry), element_(element) {}
  KernelSpec(Entry entry, const MixConfig& config);
  KernelSpec(Entry entry, const GatesConfig& config);
  KernelSpec(Entry entry, const SlabConfig& config);

  // Under a limit on the SMs, a block stands in for several.
  [[nodiscard]] gpu::KernelSource source(bool is_limited = false) const;

  bool operator==(const KernelSpec&) const = default;

 private:
  Entry entry_;
  Element element_ = Element::bf16;
  int streams_ = 0;
  std::array<int, 4> rest_{};  // the config's other members, in order
};

}  // namespace warpwright::mhc
