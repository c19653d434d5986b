#include "apps/workload/models/fusions.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "apps/workload/io/text.hpp"

namespace warpwright {
namespace {

// Attention is fused only in families that are tested to accept q and k as views of one tensor.
constexpr auto kFusedFamilies = std::to_array<std::pair<std::string_view, Fusions>>({
    {"llama mistral qwen2 mixtral qwen2_moe gpt_oss", {.qkv = true, .residuals = true, .decode_step = true}},
    {"gemma", {.qkv = true, .residuals = true}},
    {"qwen3 qwen3_moe", {.qkv = true, .residuals = true, .norms_qk = true, .decode_step = true}},
    {"glm4_moe", {.qkv = true, .residuals = true, .norms_qk = true}},
    {"gemma2", {.qkv = true, .decode_step = true}},  // a norm stands before each sum
    {"gemma3 gemma3_text", {.qkv = true, .norms_qk = true, .decode_step = true}},
    {"gpt2", {.conv1d = true}},
});

}  // namespace

std::optional<Fusions> fusions_of(std::string_view model_type) {
  for (const auto& [types, fusions] : kFusedFamilies) {
    if (std::ranges::count(split(types, ' '), model_type) > 0) return fusions;
  }
  return std::nullopt;
}

}  // namespace warpwright
