#include "base/types.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <stdexcept>

namespace warpwright {
namespace {

constexpr std::array<std::string_view, 7> kDTypes{"bf16", "fp16", "fp32", "tf32", "e4m3", "e5m2", "int8"};
constexpr std::array<std::string_view, 4> kLayouts{"nn", "nt", "tn", "tt"};
constexpr std::array<std::string_view, 8> kActivations{"none", "relu",   "gelu",  "gelu_tanh",
                                                       "silu", "swiglu", "geglu", "clamped_swiglu"};
constexpr std::array<std::string_view, 3> kScalings{"tensor", "row", "block"};
constexpr std::array<std::string_view, 3> kPackedFormats{"none", "int4", "mxfp4"};
constexpr std::array<std::string_view, 3> kBackends{"auto", "native", "cublaslt"};

template <class Enum, std::size_t kCount>
Enum parse(std::string_view text, const std::array<std::string_view, kCount>& names, std::string_view what) {
  const auto found = std::ranges::find(names, text);
  if (found == names.end()) {
    throw std::invalid_argument(fmt::format("unknown {} '{}'; use {}", what, text, fmt::join(names, ", ")));
  }
  return static_cast<Enum>(found - names.begin());
}

}  // namespace

std::string_view name(DType dtype) { return kDTypes.at(static_cast<std::size_t>(dtype)); }
std::string_view name(Layout layout) { return kLayouts.at(static_cast<std::size_t>(layout)); }
std::string_view name(Activation activation) { return kActivations.at(static_cast<std::size_t>(activation)); }
std::string_view name(Scaling scaling) { return kScalings.at(static_cast<std::size_t>(scaling)); }
std::string_view name(PackedFormat format) { return kPackedFormats.at(static_cast<std::size_t>(format)); }
std::string_view name(Backend backend) { return kBackends.at(static_cast<std::size_t>(backend)); }

DType parse_dtype(std::string_view text) { return parse<DType>(text, kDTypes, "dtype"); }
Layout parse_layout(std::string_view text) { return parse<Layout>(text, kLayouts, "layout"); }
Activation parse_activation(std::string_view text) {
  return parse<Activation>(text, kActivations, "activation");
}
Scaling parse_scaling(std::string_view text) { return parse<Scaling>(text, kScalings, "scaling"); }
PackedFormat parse_packed_format(std::string_view text) {
  return parse<PackedFormat>(text, kPackedFormats, "format");
}
Backend parse_backend(std::string_view text) { return parse<Backend>(text, kBackends, "backend"); }

}  // namespace warpwright
