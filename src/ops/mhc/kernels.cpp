#include "ops/mhc/kernels.hpp"

#include <fmt/format.h>

namespace warpwright::mhc {
namespace {

struct Declaration {
  const char* function;
  const char* header;
  const char* params;
  int most_threads;      // 0 where the config decides
  const char* argument;  // {0} is the element, {1} the stream count, and {2} to {5} the rest
};

const Declaration& declaration(Entry entry) {
  constexpr const char* kMix = "<MixConfig{{{0}, {1}, StreamGradient{{{2}}}}}>";
  constexpr const char* kGates = "<GatesConfig{{{0}, {1}, {2}, {3} == 1, {4}}}>";
  constexpr const char* kSlab = "<SlabConfig{{{0}, {1}, {2}, SlabMode{{{3}}}, {4}, {5}}}>";
  static constexpr std::array<Declaration, 16> kDeclarations{{
      {"pre_mix_forward", "mix", "MixParams", kMostMixThreads, kMix},
      {"pre_mix_backward", "mix", "MixParams", kMostMixThreads, kMix},
      {"post_mix_forward", "mix", "MixParams", kMostMixThreads, kMix},
      {"post_mix_backward", "mix", "MixParams", kMostMixThreads, kMix},
      {"expand_forward", "mix", "MixParams", kMostMixThreads, kMix},
      {"expand_backward", "mix", "MixParams", kMostMixThreads, kMix},
      {"sinkhorn_forward", "sinkhorn", "SinkhornParams", kWarpTokens, "<{1}>"},
      {"sinkhorn_backward", "sinkhorn", "SinkhornParams", kWarpTokens, "<{1}>"},
      {"gates_forward", "gates", "GatesParams", kGatesThreads, kGates},
      {"gates_backward", "gates", "GatesBackwardParams", kWarpTokens, kGates},
      {"slab_forward", "slab_forward", "SlabForwardParams", 0, kSlab},
      {"slab_backward", "slab_backward", "SlabBackwardParams", SlabConfig::backward_threads(), kSlab},
      {"sum_parts", "sums", "SumParams", kSumThreads, ""},
      {"sum_tokens", "sums", "TokenSumParams", kSumThreads, "<{0}>"},
      {"split_norm_weight", "sums", "NormWeightParams", kSumThreads, ""},
      {"clear_exchange", "exchange", "Exchange", kClearingThreads, ""},
  }};
  return kDeclarations.at(static_cast<std::size_t>(entry));
}

}  // namespace

KernelSpec::KernelSpec(Entry entry, const MixConfig& config)
    : entry_(entry),
      element_(config.element),
      streams_(config.streams),
      rest_{static_cast<int>(config.gradient)} {}

KernelSpec::KernelSpec(Entry entry, const GatesConfig& config)
    : entry_(entry),
      element_(config.element),
      streams_(config.streams),
      rest_{config.rows, config.sinkhorn ? 1 : 0, config.tokens} {}

KernelSpec::KernelSpec(Entry entry, const SlabConfig& config)
    : entry_(entry),
      element_(config.element),
      streams_(config.streams),
      rest_{config.rows, static_cast<int>(config.mode), config.stages, config.lag} {}

gpu::KernelSource KernelSpec::source(bool is_limited) const {
  const Declaration& how = declaration(entry_);
  const std::string argument =
      fmt::format(fmt::runtime(how.argument), element_ == Element::bf16 ? "Element::bf16" : "Element::fp16",
                  streams_, rest_[0], rest_[1], rest_[2], rest_[3]);
  const SlabConfig slab{.mode = static_cast<SlabMode>(rest_[1])};
  const int threads = how.most_threads > 0 ? how.most_threads : slab.forward_threads();
  const bool is_slab = entry_ == Entry::slab_forward || entry_ == Entry::slab_backward;
  const std::string body =
      is_slab ? fmt::format("{}{}(launch.params)", how.function, argument)
              : fmt::format("run_blocks<{}>(launch, {}{})", is_limited, how.function, argument);
  // Naming one block an SM lets the compiler spend registers on loads in flight instead of saving them.
  return {fmt::format("mhc_{}", how.function),
          fmt::format("#include \"kernels/mhc/{0}.cuh\"\n"
                      "#include \"kernels/mhc/launch.cuh\"\n"
                      "using namespace warpwright;\n"
                      "using namespace warpwright::mhc;\n"
                      "extern \"C\" __global__ void __launch_bounds__({1}, 1)\n"
                      "mhc_{2}(const __grid_constant__ Launch<{3}> launch) {{ {4}; }}\n",
                      how.header, threads, how.function, how.params, body)};
}

}  // namespace warpwright::mhc
