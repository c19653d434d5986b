// How a checkpoint stores a weight, in the words of each quantization tool.
#pragma once

#include <optional>
#include <string>

#include "apps/workload/model.hpp"
#include "apps/workload/models/config.hpp"

namespace warpwright {

struct WeightFormat {
  std::string name;            // for messages
  std::optional<double> bits;  // with scales and zeros; unset if the format is not understood
  std::optional<Quantization>
      product;  // set if weights and activations are 8-bit values that Hopper multiplies
  std::optional<NarrowWeight> narrow;  // set if `from_pretrained` reads it
};

// From a quant_method or one of ModelOpt's quant_algo names, and the members beside it.
WeightFormat named_format(const std::string& method, const Config& members);

// From one of the config_groups of compressed-tensors, whose scales have the model's type.
WeightFormat group_format(const Config& group, DType model_type);

}  // namespace warpwright
