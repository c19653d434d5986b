// A language model's architecture: enough to list its products and to count its parameters and work.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "apps/workload/workload.hpp"
#include "warpwright/problem.hpp"

namespace warpwright {

// One dimension of a weight, and how tensor parallelism divides it.
struct Extent {
  enum class Split : std::uint8_t {
    whole,   // every rank holds all of it
    even,    // the ranks must divide the units
    repeat,  // as even, or with more ranks than units each holds one: key-value heads
    padded,  // rounded up: a vocabulary
  };

  std::int64_t units = 1;
  std::int64_t unit_width = 1;
  Split split = Split::whole;
  std::string_view noun;  // what the units are, for messages

  // One rank's share. Throws std::invalid_argument, naming the sizes, if `tp` does not divide it.
  [[nodiscard]] std::int64_t size(std::int64_t tp = 1) const;
};

// A product of 8-bit weights and 8-bit activations.
struct Quantization {
  DType dtype = DType::e4m3;
  Scaling scaling = Scaling::tensor;
};

// A weight that `warpwright.from_pretrained` keeps in 4 or 8 bits.
struct NarrowWeight {
  Packing packing;                    // e4m3 if it has no format. A group of 0 or -1 is a whole row
  Scaling scaling = Scaling::tensor;  // of e4m3
  bool casts = false;                 // many rows of activations are cast to e4m3
  bool clamps = false;                // before that, which the decode step avoids by not casting
  bool reorders = false;              // the activations' columns
};

// y = x W^T + bias, with W of n x k. Weights that read one input (q, k and v; gate and up) are one Linear.
struct Linear {
  enum class Role : std::uint8_t { attention, mlp, router, expert, mixing, embedding, head };

  std::string name;
  Role role = Role::attention;
  std::vector<Extent> outputs;  // side by side, they make n
  Extent input;
  Extent groups;  // independent weights, each with an input of its own: a batched product
  bool bias = false;
  bool separate = false;                     // checkpoints keep each of `outputs` as a matrix of its own
  bool swiglu = false;                       // `outputs` are a gate and an up projection under silu
  Activation activation = Activation::none;  // of the first of `outputs`, if a kernel has it
  std::optional<Quantization> quantization;  // unset where the product runs in the model's 16-bit type
  double stored_bits = 16;  // of one weight in the checkpoint, with its share of scales and zeros
  std::optional<NarrowWeight> narrow;

  [[nodiscard]] std::int64_t n(std::int64_t tp = 1) const;
  [[nodiscard]] std::int64_t k(std::int64_t tp = 1) const { return input.size(tp); }
  [[nodiscard]] std::int64_t batch(std::int64_t tp = 1) const { return groups.size(tp); }
  // Without the bias. For Role::expert, those of one expert.
  [[nodiscard]] std::int64_t weights(std::int64_t tp = 1) const { return batch(tp) * n(tp) * k(tp); }
  // The n of each module that holds a part of it.
  [[nodiscard]] std::vector<std::int64_t> module_widths(std::int64_t tp) const;
  // What joins a gate and an up projection, if a kernel has it.
  [[nodiscard]] Activation gating() const;
};

// How a layer mixes tokens.
struct Attention {
  enum class Kind : std::uint8_t {
    none,        // the layer has no mixer, or only a short convolution
    softmax,     // MHA, GQA or MQA
    latent,      // MLA; heads and widths are those of the expanded form, which training runs
    compressed,  // DeepSeek-V4: a window, and one further key for every `compression` tokens
    linear,      // a recurrent state of heads x qk_dim x v_dim: delta rule, lightning attention or Mamba
  };

  Kind kind = Kind::none;
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;
  std::int64_t qk_dim = 0;  // of one head
  std::int64_t v_dim = 0;
  std::int64_t window = 0;       // the most recent keys that a query sees; 0 for all
  std::int64_t compression = 0;  // for Kind::compressed; 0 where there is only the window
  std::int64_t top_keys = 0;     // an indexer picks at most this many (compressed) keys; 0 for no indexer
  std::int64_t latent_dim = 0;   // for Kind::latent, the elements that a server caches for each token
};

struct Layer {
  Attention attention;
  bool gated_mlp = false;
  std::int64_t mlp_width = 0;  // of the dense MLP, or of all shared experts; 0 for none
  std::int64_t experts = 0;    // routed; each has its own copy of the Role::expert linears
  std::int64_t experts_per_token = 0;
  std::int64_t expert_width = 0;
  std::int64_t expert_groups = 1;  // a token chooses all its experts from a few of these
  std::int64_t groups_per_token = 1;
  std::vector<Linear> linears;
  std::int64_t other_parameters = 0;  // norms, convolutions, sinks and the like

  // Throws std::invalid_argument, naming the sizes, if `ep` does not divide the experts.
  [[nodiscard]] std::int64_t experts_of_rank(std::int64_t ep) const;
  [[nodiscard]] std::int64_t parameters() const;
  [[nodiscard]] std::int64_t active_parameters() const;
  // The weights that one token is multiplied by: half its forward FLOPs outside attention's core.
  [[nodiscard]] std::int64_t active_weights() const;
};

// The text model alone: no vision tower and no multi-token-prediction layers.
struct Model {
  std::string name;    // the built-in name, or the file's or folder's
  std::string family;  // the config's model_type
  std::int64_t hidden = 0;
  std::int64_t vocabulary = 0;
  std::int64_t residual_streams = 1;  // over 1 with mHC, which has two sites in each layer
  bool tied_embeddings = false;       // the head's weight is the embedding table
  DType dtype = DType::bf16;          // bf16 or fp16
  std::vector<Layer> layers;
  std::vector<Linear> outer_linears;      // outside the layers; the head is the last
  std::int64_t embedding_parameters = 0;  // the token table and any learned positions
  std::int64_t other_parameters = 0;      // the last norm and the like
  std::vector<std::string> warnings;      // what was assumed or not understood; the caller shows them
  int kv_cache_bits = 16;                 // fewer where the checkpoint says so
  bool uncertain = false;  // the structure was guessed, or a part is left out; a warning says which
  bool has_narrow_weights = false;

  [[nodiscard]] std::int64_t parameters() const;
  // Less the routed experts that a token does not use. The embedding table counts.
  [[nodiscard]] std::int64_t active_parameters() const;
  // The weights that one token is multiplied by, the head's among them.
  [[nodiscard]] std::int64_t active_weights() const;
  // When it runs. `from_pretrained` gives a model with narrow weights bf16, whatever its config says.
  [[nodiscard]] DType activation_type(const ShapeOptions& options) const;
};

// `source` is a built-in name, a Hugging Face config file or a folder that holds config.json.
// Throws std::invalid_argument with the cause.
Model load_model(const std::string& source);

std::vector<std::string_view> builtin_model_names();

}  // namespace warpwright
