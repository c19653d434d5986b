#include "apps/workload/models/quantization.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "apps/workload/io/text.hpp"
#include "apps/workload/models/module_names.hpp"
#include "apps/workload/models/weight_format.hpp"
#include "ops/gemm/problem.hpp"

namespace warpwright {
namespace {

// Checkpoints leave small or sensitive weights in 16 bits without always listing them.
bool is_usually_quantized(const Linear& linear) {
  return linear.role != Linear::Role::router && linear.role != Linear::Role::mixing &&
         linear.name != "mixer_rates" && linear.name != "index_weights" && linear.name != "head_gate" &&
         !linear.name.ends_with("compressor");
}

// Gathers a format for each linear. A later word on one replaces an earlier.
class FormatPlan {
 public:
  explicit FormatPlan(Model& model) : model_(model), finder_(model) {}

  void assign_all(const WeightFormat& format, bool experts_only = false) {
    for (Layer& layer : model_.layers) {
      for (Linear& linear : layer.linears) {
        if (is_usually_quantized(linear) && (!experts_only || linear.role == Linear::Role::expert))
          formats_[&linear] = format;
      }
    }
  }

  void assign(std::string_view target, const WeightFormat& format) {
    const std::vector<Linear*> linears = finder_.find(target);
    for (Linear* linear : linears) {
      if (is_usually_quantized(*linear)) formats_[linear] = format;
    }
    if (linears.empty() && !is_outside_text_model(target) && unmatched_++ == 0) first_unmatched_ = target;
  }

  void exclude(const Config& config) {
    for (const std::string_view key :
         {"modules_to_not_convert", "ignore", "ignored_layers", "exclude_modules", "llm_int8_skip_modules"}) {
      for (const std::string& entry : config.list(key)) {
        for (Linear* linear : finder_.find(entry)) formats_.erase(linear);
      }
    }
  }

  void apply() {
    std::set<std::string> warnings;
    for (const auto& [linear, format] : formats_) {
      linear->quantization = format.product;
      linear->stored_bits = format.bits.value_or(16);
      const bool is_mxfp4 = format.narrow && format.narrow->packing.format == PackedFormat::mxfp4;
      if (!is_mxfp4 || (model_.family == "gpt_oss" && linear->role == Linear::Role::expert))
        linear->narrow = format.narrow;
      model_.has_narrow_weights |= linear->narrow.has_value();
      if (format.product) continue;
      warnings.insert(fmt::format(
          "the quantization {} is {}; its {} taken as {}{}", excerpt(format.name),
          format.bits ? "not one of 8-bit weights and activations that Hopper multiplies" : "not understood",
          format.bits ? "products are" : "weights and products are", name(model_.dtype),
          linear->narrow ? ", and `tune` adds those that from_pretrained runs" : ""));
    }
    model_.warnings.insert(model_.warnings.end(), warnings.begin(), warnings.end());
    if (unmatched_ == 0) return;
    model_.warnings.push_back(fmt::format(
        "{} of the quantization's targets, such as {}, name no weight that is known, and are passed over",
        unmatched_, excerpt(first_unmatched_)));
  }

 private:
  Model& model_;
  ModuleFinder finder_;
  std::map<Linear*, WeightFormat> formats_;
  std::int64_t unmatched_ = 0;
  std::string first_unmatched_;
};

// The objects under `prefix` that have `member`, by their names, which may have dots.
std::map<std::string, Settings> objects_with(const Settings& settings, const std::string& prefix,
                                             std::string_view member) {
  std::map<std::string, Settings> objects;
  const Settings inner = settings_under(settings, prefix);
  for (const auto& [key, setting] : inner) {
    if (!key.ends_with(member) || setting.entries.empty()) continue;
    const std::string name = key.substr(0, key.size() - member.size());
    objects[name] = settings_under(inner, name + '.');
  }
  return objects;
}

// In compressed-tensors a path overrules a regular expression, and that a class of modules.
void assign_groups(const std::map<std::string, Settings>& groups, DType model_type, FormatPlan& plan) {
  enum class Target : std::uint8_t { every_linear, experts, regex, path };
  const auto kind_of = [](const std::string& target) {
    if (target.starts_with("re:")) return Target::regex;
    if (target == "Linear") return Target::every_linear;
    const bool of_experts = contains(target, "Moe") || contains(target, "MoE") || contains(target, "Experts");
    return of_experts ? Target::experts : Target::path;
  };
  for (const Target turn : {Target::every_linear, Target::experts, Target::regex, Target::path}) {
    for (const auto& [name, members] : groups) {
      const Config group(members, parse_settings("targets=Linear"));
      const WeightFormat format = group_format(group, model_type);
      for (const std::string& target : group.list("targets")) {
        if (kind_of(target) != turn) continue;
        if (turn < Target::regex) {
          plan.assign_all(format, turn == Target::experts);
        } else {
          plan.assign(target, format);
        }
      }
    }
  }
}

// The files of GPTQ and AWQ tools may not name their method.
std::string method_of(const Config& config) {
  if (config.has("quant_algo")) return lower_case(config.text("quant_algo"));
  if (config.has("quant_method")) return lower_case(config.text("quant_method"));
  return config.has("w_bit") ? "awq" : config.has("bits") ? "gptq" : "";
}

void read_cache_bits(const Config& config, Model& model) {
  const std::string algorithm =
      lower_case(config.text("kv_cache_quant_algo") + config.text("kv_cache_scheme"));
  if (contains(algorithm, "8")) model.kv_cache_bits = 8;
  if (contains(algorithm, "4")) model.kv_cache_bits = 4;
  model.kv_cache_bits = static_cast<int>(
      std::min<std::int64_t>(config.size_or("kv_cache_scheme.num_bits", model.kv_cache_bits), 16));
}

void warn_of_exceptions(const Settings& settings, Model& model) {
  for (const std::string key :
       {"dynamic", "extra_config", "modules_in_block_to_quantize", "sparsity_config"}) {
    const Settings members = settings_under(settings, key + '.');
    if (members.empty() || (key == "sparsity_config" && Config(members, {}).text("format") == "dense"))
      continue;
    model.warnings.push_back(
        fmt::format("the quantization's \"{}\" is not understood, and is passed over", key));
  }
}

}  // namespace

void apply_quantization(const Settings& settings, Model& model) {
  Settings members = settings;
  members.merge(settings_under(settings, "quantization."));  // ModelOpt's own file has them a level down
  const Config config(members, {});
  const std::string method = method_of(config);
  const auto layers = objects_with(members, "quantized_layers.", ".quant_algo");
  const auto groups = objects_with(members, "config_groups.", ".weights.num_bits");
  read_cache_bits(config, model);
  warn_of_exceptions(members, model);

  FormatPlan plan(model);
  const WeightFormat named = named_format(method, config);
  const bool only_cache =
      model.kv_cache_bits < 16 && (method.empty() || method == "modelopt" || method == "compressed-tensors");
  if (config.has("moe_quant_algo")) {
    // A checkpoint whose experts were quantized again. In a mixed one, the exclusions are those of that step.
    plan.assign_all(named_format(config.text("quant_method"), config));
    if (method != "mixed_precision") plan.exclude(config);
    plan.assign_all(named_format(config.text("moe_quant_algo"), Config({}, {})), true);
    plan.apply();
    return;
  }
  if (!layers.empty()) {
    for (const auto& [target, layer] : layers) {
      const Config own(layer, {});
      plan.assign(target, named_format(own.text("quant_algo"), own));
    }
  } else if (!groups.empty() && !named.bits) {
    assign_groups(groups, model.dtype, plan);
  } else if (!only_cache) {
    plan.assign_all(named);
    if (config.flag("lm_head")) plan.assign("lm_head", named);
  }
  plan.exclude(config);
  plan.apply();
}

}  // namespace warpwright
