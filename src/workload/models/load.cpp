#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <stdexcept>

#include "base/files.hpp"
#include "workload/model.hpp"

namespace warpwright {
namespace {

Model llama(std::string name, std::int64_t layers, std::int64_t hidden, std::int64_t heads,
            std::int64_t kv_heads, std::int64_t width, std::int64_t vocabulary) {
  using enum Extent::Split;
  const std::int64_t head_dim = hidden / heads;
  const Extent stream{hidden};
  const Extent q{heads, head_dim, even, "attention heads"};
  const Extent kv{kv_heads, head_dim, repeat, "key-value heads"};
  const Extent mlp{width, 1, even, "MLP channels"};
  const Layer layer{
      .attention = {Attention::Kind::softmax, heads, kv_heads, head_dim, head_dim},
      .gated_mlp = true,
      .mlp_width = width,
      .linears = {{.name = "qkv", .outputs = {q, kv, kv}, .input = stream, .separate = true},
                  {.name = "attention_out", .outputs = {stream}, .input = q},
                  {.name = "gate_up",
                   .role = Linear::Role::mlp,
                   .outputs = {mlp, mlp},
                   .input = stream,
                   .separate = true,
                   .swiglu = true},
                  {.name = "down", .role = Linear::Role::mlp, .outputs = {stream}, .input = mlp}},
      .other_parameters = 2 * hidden};
  return {.name = std::move(name),
          .family = "llama",
          .hidden = hidden,
          .vocabulary = vocabulary,
          .layers = std::vector<Layer>(layers, layer),
          .outer_linears = {{.name = "head",
                             .role = Linear::Role::head,
                             .outputs = {{vocabulary, 1, padded}},
                             .input = stream}},
          .embedding_parameters = vocabulary * hidden,
          .other_parameters = hidden};
}

}  // namespace

Model load_model(const std::string& source) {
  if (source == "llama-3.1-8b") return llama(source, 32, 4096, 32, 8, 14336, 128256);
  if (source == "llama-3.1-70b") return llama(source, 80, 8192, 64, 8, 28672, 128256);
  const auto text = read_file(source);
  const auto config = nlohmann::json::parse(text.value_or(""), nullptr, false);
  if (!config.is_object() || config.value("model_type", "") != "llama") {
    throw std::invalid_argument(fmt::format("{} is neither a built-in model nor a Llama config", source));
  }
  return llama(source, config.at("num_hidden_layers"), config.at("hidden_size"),
               config.at("num_attention_heads"), config.at("num_key_value_heads"),
               config.at("intermediate_size"), config.at("vocab_size"));
}

std::vector<std::string_view> builtin_model_names() { return {"llama-3.1-8b", "llama-3.1-70b"}; }

}  // namespace warpwright
