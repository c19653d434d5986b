#include "apps/workload/models/weight_format.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "apps/workload/io/text.hpp"

namespace warpwright {
namespace {

// A group size of 0 or -1 means a whole row, whose scale weighs next to nothing.
double with_scales(double bits, double scale_bits, std::int64_t group) {
  return bits + (group > 0 ? scale_bits / static_cast<double>(group) : 0);
}

bool has_hopper_blocks(const Config& config, std::string_view key) {
  return std::ranges::all_of(config.list(key), [](const std::string& side) { return side == "128"; });
}

std::optional<Quantization> eight_bit_product(const std::string& method, const Config& members) {
  if (method == "fp8" && has_hopper_blocks(members, "weight_block_size")) {
    return Quantization{members.text("fmt") == "e5m2" ? DType::e5m2 : DType::e4m3,
                        members.has("weight_block_size") ? Scaling::block : Scaling::tensor};
  }
  if (method == "fp8_block_scales") return Quantization{DType::e4m3, Scaling::block};
  if (method == "fbgemm_fp8" || method == "fp8_per_channel_per_token")
    return Quantization{DType::e4m3, Scaling::row};
  if (method == "w8a8_int8" || method == "smoothquant" || method.starts_with("w8a8_sq") ||
      members.flag("load_in_8bit"))
    return Quantization{DType::int8, Scaling::row};
  return std::nullopt;
}

std::optional<double> bits_in_storage(const std::string& method, const Config& members) {
  const auto group = [&](std::int64_t usual) {
    return members.integer(members.has("q_group_size") ? "q_group_size" : "group_size").value_or(usual);
  };
  if (contains(method, "nvfp4")) return with_scales(4, 8, 16);
  if (contains(method, "mxfp4")) return with_scales(4, 8, 32);
  if (method == "mxfp8") return with_scales(8, 8, 32);
  if (method == "fp8" || method == "fp8_pb_wo" || method == "w8a16" || method == "eetq") return 8;
  if (method.starts_with("w4a") || method == "int4_awq") return with_scales(4, 16, group(128));
  // An fp32 scale for 64 weights, or one of 8 bits that shares an fp32 scale with 255 others.
  if (members.flag("load_in_4bit"))
    return with_scales(4, members.flag("bnb_4bit_use_double_quant") ? 8.125 : 32, 64);
  if (method != "gptq" && method != "awq" && method != "auto-round") return std::nullopt;
  const auto bits = static_cast<double>(members.size_or(members.has("w_bit") ? "w_bit" : "bits", 0));
  if (bits == 0 || bits > 16) return std::nullopt;
  return with_scales(bits, 16 + bits, group(128));
}

// GPTQ's and AWQ's tools write fp16 scales.
std::optional<NarrowWeight> narrow_weight(const std::string& method, const Config& members,
                                          const std::optional<Quantization>& product) {
  if (product && product->dtype == DType::e4m3 && method != "fp8_block_scales")
    return NarrowWeight{.scaling = product->scaling, .casts = true, .clamps = method == "fbgemm_fp8"};
  if (method == "mxfp4") return NarrowWeight{.packing = {PackedFormat::mxfp4, 32}};
  const std::string version = method == "awq" ? lower_case(members.text("version")) : "";
  if ((method != "gptq" && method != "awq") || members.size_or("bits", 0) != 4 ||
      (!version.empty() && version != "gemm"))
    return std::nullopt;
  return NarrowWeight{
      .packing = {PackedFormat::int4, members.integer("group_size").value_or(128), DType::fp16},
      .reorders = members.text("desc_act") == "true"};
}

}  // namespace

WeightFormat named_format(const std::string& method, const Config& members) {
  const std::string name = lower_case(method);
  const auto product = eight_bit_product(name, members);
  return {name, product ? 8 : bits_in_storage(name, members), product, narrow_weight(name, members, product)};
}

WeightFormat group_format(const Config& group, DType model_type) {
  const std::int64_t bits = group.size("weights.num_bits");
  const std::int64_t activation_bits = group.size_or("input_activations.num_bits", 16);
  const bool is_integer = group.text("weights.type") == "int";
  const std::string strategy = group.text("weights.strategy");
  const std::int64_t width = group.integer("weights.group_size").value_or(0);
  // Floating-point values in groups are MX or NVFP4, with a byte for each scale.
  const double scale_bits = !is_integer ? 8 : 16 + (group.flag("weights.symmetric", true) ? 0 : bits);
  WeightFormat format{fmt::format("{} w{}a{}", is_integer ? "int" : "float", bits, activation_bits),
                      with_scales(static_cast<double>(bits), scale_bits, width)};
  if (is_integer && bits == 4 && activation_bits == 16) {
    const std::string order = group.text("weights.actorder");
    format.narrow = {.packing = {PackedFormat::int4, strategy == "channel" ? 0 : width, model_type},
                     .reorders = order == "true" || order == "group" || order == "dynamic"};
  }
  if (bits != 8 || width > 0 || strategy == "group" || !has_hopper_blocks(group, "weights.block_structure"))
    return format;
  const Scaling of_weights = strategy == "block"     ? Scaling::block
                             : strategy == "channel" ? Scaling::row
                                                     : Scaling::tensor;
  if (!is_integer) format.narrow = {.scaling = of_weights, .casts = activation_bits == 8};
  if (activation_bits != 8) return format;
  format.product = {is_integer ? DType::int8 : DType::e4m3, of_weights};
  if (of_weights == Scaling::tensor && group.text("input_activations.strategy") == "token")
    format.product->scaling = Scaling::row;
  return format;
}

}  // namespace warpwright
