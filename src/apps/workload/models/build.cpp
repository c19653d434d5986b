#include "apps/workload/models/build.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

#include "apps/workload/io/text.hpp"
#include "apps/workload/models/blocks.hpp"
#include "apps/workload/models/families.hpp"
#include "apps/workload/models/quantization.hpp"
#include "apps/workload/models/schedule.hpp"

namespace warpwright {
namespace {

constexpr std::int64_t kMaxLayers = 1000;
constexpr double kMaxLayerParameters = 0x1p48;

// Where multimodal models keep their language model.
Settings nested_text_model(const Settings& settings) {
  for (const char* prefix :
       {"text_config.", "llm_config.", "language_config.", "thinker_config.text_config."}) {
    if (Settings inner = settings_under(settings, prefix); !inner.empty()) return inner;
  }
  return {};
}

// "LlamaForCausalLM" gives "llama", for a config that has no model_type.
std::string family_of(const Config& config) {
  if (config.has("model_type") || !config.has("architectures")) return config.text("model_type");
  const std::string& architecture = config.list("architectures").front();
  return lower_case(architecture.substr(0, std::min(architecture.find("For"), architecture.find("LMHead"))));
}

Settings guessed_defaults(const Config& config) {
  const std::string activation = config.text("hidden_act");
  const bool gated = activation.empty() || activation == "silu" || activation == "swish" ||
                     contains(activation, "glu") || config.has("hidden_activation");
  return parse_settings(gated ? "" : "ungated mlp_ratio=4");
}

void doubt(Model& model, std::string warning) {
  model.uncertain = true;
  model.warnings.push_back(std::move(warning));
}

void warn_of_guesses(const Config& config, bool known_family, Model& model) {
  std::vector<std::string> unread = config.unread_structure();
  unread.resize(std::min<std::size_t>(unread.size(), 20));
  if (known_family && unread.empty()) return;
  std::string message =
      known_family
          ? fmt::format("the config has more than is known of the model type {}, so its figures may be off",
                        excerpt(model.family))
          : fmt::format(
                "the model type {} is not known, so its figures may be off: its keys are read as a "
                "Llama's, with {} MLP and {} embeddings",
                excerpt(model.family), config.flag("ungated") ? "an ungated" : "a gated",
                model.tied_embeddings ? "tied" : "untied");
  if (!unread.empty()) message += fmt::format("; not understood: {}", fmt::join(unread, ", "));
  doubt(model, std::move(message));
}

void refuse_other_models(const Config& config, const std::string& family) {
  const bool has_encoder =
      config.flag("is_encoder_decoder") || config.has("encoder_layers") || config.has("num_decoder_layers");
  if (has_encoder || config.flag("not_understood")) {
    throw std::invalid_argument(fmt::format(
        "the structure of the {}model {} is not understood; give a torch.profiler trace of it instead",
        has_encoder ? "encoder-decoder " : "", excerpt(family)));
  }
  if (family.empty() && !config.has("hidden_size")) {
    throw std::invalid_argument(
        "is JSON, but neither a model config (it has no \"model_type\" or \"hidden_size\"), a "
        "torch.profiler trace nor a list of recorded misses");
  }
}

std::int64_t layer_count(const Config& config) {
  std::int64_t count =
      std::max(std::ssize(config.list("layer_types")), std::ssize(config.text("hybrid_override_pattern")));
  if (count == 0 || config.has("num_hidden_layers")) count = config.size("num_hidden_layers");
  // One of LongCat's layers is two of ours, of which the first has the experts.
  if (config.flag("paired_layers") && config.has("num_layers")) count = 2 * config.size("num_layers");
  if (count > kMaxLayers) {
    throw std::invalid_argument(
        fmt::format("the model has {} layers (num_hidden_layers); the limit is {}", count, kMaxLayers));
  }
  return count;
}

std::int64_t norm_size(const Config& config, std::int64_t hidden) {
  if (!config.flag("layer_norm_elementwise_affine", true)) return 0;
  return hidden * (config.flag("norm_bias") ? 2 : 1);
}

std::int64_t norms_in_layer(const Config& config) {
  if (config.flag("mixer_only")) return 1;
  if (config.flag("parallel_attn")) {  // Falcon
    return config.size_or("num_ln_in_parallel_attn",
                          config.flag("new_decoder_architecture") || config.has("n_head_kv") ? 2 : 1);
  }
  if (config.flag("use_post_norm")) return 4;
  if (config.flag("parallel_shares_norm") && config.flag("use_parallel_residual")) return 1;
  return config.has("norms") ? config.size_or("norms", 0) : 2;
}

// mHC: at each of two sites, one product gives the weights that read, write and mix the residual streams,
// and each of those has a scale.
void add_mixing_sites(LayerBuilder& builder, std::int64_t streams) {
  const bool mixes = !builder.config.flag("unmixed_streams");
  const std::int64_t weights = streams * (mixes ? streams + 2 : 2);
  for (int site = 0; site < 2; ++site) {
    builder.add({.name = "mhc_project",
                 .role = Linear::Role::mixing,
                 .outputs = {{weights}},
                 .input = {streams, builder.hidden}});
    builder.layer.other_parameters += weights + (mixes ? 3 : 2);
  }
}

// Gemma gives each layer an embedding of its own, gated by the layer's output.
void add_layer_embedding(LayerBuilder& builder, std::int64_t width) {
  builder.add({.name = "layer_input_gate",
               .role = Linear::Role::mlp,
               .outputs = {{width}},
               .input = builder.stream()});
  builder.add(
      {.name = "layer_input_up", .role = Linear::Role::mlp, .outputs = {builder.stream()}, .input = {width}});
  builder.layer.other_parameters += builder.hidden;
}

// Models found by architecture search leave out some layers' attention or MLP.
bool is_left_out(const LayerBuilder& builder, std::string_view block) {
  const std::string prefix = fmt::format("block_configs.{}.{}.", builder.index, block);
  if (builder.config.flag(prefix + "replace_with_linear")) {
    throw std::invalid_argument(fmt::format("\"{}replace_with_linear\" is not understood", prefix));
  }
  return builder.config.flag(prefix + "no_op");
}

Layer build_layer(const Config& config, const Model& model, std::int64_t index, std::int64_t count) {
  LayerBuilder builder{.config = config, .index = index, .layer_count = count, .hidden = model.hidden};
  const LayerKind kind = layer_kind(config, index);
  const bool no_attention = is_left_out(builder, "attention");
  const bool no_mlp = is_left_out(builder, "ffn");
  if (kind.mixer == Mixer::recurrent || config.flag("mamba_beside_attention")) add_recurrence(builder);
  if ((kind.mixer == Mixer::full || kind.mixer == Mixer::sliding) && !no_attention)
    add_attention(builder, kind.mixer == Mixer::sliding);
  if (kind.feed_forward == FeedForward::dense && !no_mlp) add_dense_mlp(builder);
  if (kind.feed_forward == FeedForward::experts) add_experts(builder);
  if (model.residual_streams > 1) add_mixing_sites(builder, model.residual_streams);
  if (const auto width = config.size_or("hidden_size_per_layer_input", 0))
    add_layer_embedding(builder, width);
  builder.layer.other_parameters +=
      (norms_in_layer(config) - int{no_attention} - int{no_mlp}) * norm_size(config, model.hidden);
  builder.layer.other_parameters += config.size_or("layer_extra", 0);  // learned constants of an activation
  if (static_cast<double>(builder.layer.other_parameters) > kMaxLayerParameters) {
    throw std::invalid_argument("a layer has more parameters than any real model");
  }
  return std::move(builder.layer);
}

void add_outer_weights(const Config& config, Model& model) {
  LayerBuilder outer{.config = config, .hidden = model.hidden};
  const auto add = [&](std::string name, Linear::Role role, Extent output, Extent input, bool bias = false) {
    outer.add({.name = std::move(name), .role = role, .outputs = {output}, .input = input, .bias = bias});
  };
  const Extent embedding{config.size_or("word_embed_proj_dim", model.hidden)};
  model.embedding_parameters = model.vocabulary * embedding.units;
  if (config.has("position_rows")) {
    model.embedding_parameters +=
        model.hidden * (config.size("max_position_embeddings") + config.size_or("position_rows", 0) +
                        config.size_or("type_vocab_size", 0));
  }
  const std::int64_t norms = config.has("outer_norms") ? config.size_or("outer_norms", 0) : 1;
  if (config.flag("do_layer_norm_before", true) && !config.flag("_remove_final_layer_norm"))
    model.other_parameters = norms * norm_size(config, model.hidden);
  if (embedding.units != model.hidden) {
    add("embedding_in", Linear::Role::embedding, outer.stream(), embedding);
    add("embedding_out", Linear::Role::embedding, embedding, outer.stream());
  }
  if (const auto width = config.size_or("hidden_size_per_layer_input", 0)) {
    const Extent all_layers{std::ssize(model.layers), width};
    add("layer_inputs", Linear::Role::embedding, all_layers, outer.stream());
    model.embedding_parameters +=
        config.size_or("vocab_size_per_layer_input", model.vocabulary) * all_layers.size();
    model.other_parameters += width;
  }
  if (const std::int64_t streams = model.residual_streams; streams > 1) {
    add("mhc_head", Linear::Role::mixing, {streams}, {streams, model.hidden});
    model.other_parameters += streams + 1;
  }
  if (config.flag("encoder")) add("head_transform", Linear::Role::mlp, outer.stream(), outer.stream(), true);
  add("head", Linear::Role::head, {model.vocabulary, 1, Extent::Split::padded}, embedding,
      config.flag("lm_head_bias"));
  model.outer_linears = std::move(outer.layer.linears);
}

void read_dtype(const Config& config, Model& model) {
  const std::string stated = config.text("torch_dtype");
  if (stated.ends_with("float16") && !stated.ends_with("bfloat16")) model.dtype = DType::fp16;
  if (stated.ends_with("float32")) {
    model.warnings.emplace_back(
        "the checkpoint is float32, but its products are taken as bf16 unless a type is given");
  }
}

void warn_of_limits(const Config& config, Model& model) {
  const auto has_other_head = [](const std::string& name) {
    return contains(name, "Classification") || contains(name, "Reward");
  };
  if (config.flag("encoder") || std::ranges::any_of(config.list("architectures"), has_other_head)) {
    doubt(model, "a language-model head is counted, which this checkpoint may not have");
  }
  if (config.has("cross_attention_layers")) {
    doubt(model, "cross-attention layers are taken as self-attention over the text's tokens");
  }
  if (config.flag("add_cross_attention"))
    doubt(model, "the layers' cross-attention (add_cross_attention) is left out");
  if (config.size_or("zero_expert_num", 0) > 0) {
    doubt(model, fmt::format(
                     "the experts of {} that do nothing (zero_expert_num) are taken to get an even share of "
                     "the tokens, and to have no weights, though some releases of transformers allocate them",
                     excerpt(model.family)));
  }
}

void read_precision(const Settings& settings, const Config& config, Settings quantization, Model& model) {
  for (const char* prefix :
       {"quantization_config.", "text_config.quantization_config.", "compression_config.", "quantization."}) {
    Settings own = settings_under(settings, prefix);
    // One that only names its tool leaves the rest to the tool's file.
    if (own.size() <= (quantization.empty() ? 0U : 1U)) continue;
    quantization = std::move(own);
    break;
  }
  if (!quantization.empty()) apply_quantization(quantization, model);
  if (config.text("expert_dtype") == "fp4") {
    model.warnings.emplace_back(
        "the experts' weights are FP4, which Hopper cannot multiply; they are taken in the type of the other "
        "layers");
    for (Layer& layer : model.layers) {
      for (Linear& linear : layer.linears) {
        if (linear.role == Linear::Role::expert && linear.stored_bits >= 8)
          linear.stored_bits = 4.25;  // MXFP4
      }
    }
  }
}

void add_layers(Config& config, Model& model) {
  model.hidden = config.size("hidden_size");
  model.vocabulary = config.size("vocab_size");
  model.residual_streams = config.size_or("hc_mult", 1);
  model.tied_embeddings = config.flag("tie_word_embeddings");
  const std::int64_t count = layer_count(config);
  for (std::int64_t index = 0; index < count; ++index) {
    config.select_layer(index);
    model.layers.push_back(build_layer(config, model, index, count));
  }
  config.select_layer(std::nullopt);
  add_outer_weights(config, model);
}

}  // namespace

void LayerBuilder::add(Linear linear) {
  const double copies = linear.role == Linear::Role::expert ? static_cast<double>(layer.experts) : 1;
  const auto [least, most] = std::minmax({linear.n(), linear.k(), linear.batch()});
  if (least < 1 || most > Config::kMaxSize ||
      copies * static_cast<double>(linear.batch()) * static_cast<double>(linear.n() * linear.k()) >
          kMaxLayerParameters) {
    throw std::invalid_argument(
        fmt::format("the config gives a {} weight of {} x {}, which no real model has", linear.name,
                    linear.n(), linear.k()));
  }
  layer.linears.push_back(std::move(linear));
}

Model build_model(const Settings& settings, std::string name, Settings quantization) {
  Settings text = nested_text_model(settings);
  const bool nested = !text.empty();
  if (!nested) text = settings;
  // These describe the whole checkpoint, and so may stand outside the text model.
  for (const char* key : {"model_type", "tie_word_embeddings", "torch_dtype", "dtype", "vocab_size"}) {
    if (const auto entry = settings.find(key); entry != settings.end() && text[key].entries.empty())
      text[key] = entry->second;
  }
  const Config stated(text, {});
  Model model{.name = std::move(name), .family = family_of(stated)};
  const auto defaults = family_defaults(model.family, nested);
  Config config(std::move(text), defaults ? *defaults : guessed_defaults(stated));
  refuse_other_models(config, model.family);
  try {
    add_layers(config, model);
  } catch (const std::invalid_argument& error) {
    if (defaults || model.family.empty()) throw;
    throw std::invalid_argument(
        fmt::format("the model type {} is not known, and cannot be read as a Llama: {}",
                    excerpt(model.family), error.what()));
  }

  warn_of_guesses(config, defaults.has_value(), model);
  if (nested || !settings_under(settings, "vision_config.").empty()) {
    const std::string outer = family_of(Config(settings, {}));
    model.warnings.push_back(
        fmt::format("only the text model{} is counted, without any vision or audio tower",
                    outer.empty() ? "" : " of " + excerpt(outer)));
  }
  warn_of_limits(config, model);
  read_dtype(config, model);
  read_precision(settings, config, std::move(quantization), model);
  return model;
}

}  // namespace warpwright
