// What serving a model takes and gives: memory, the largest batch, and each batch's speed.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "apps/analyze/hardware.hpp"
#include "apps/analyze/operations.hpp"

namespace warpwright {

struct ServingRequest {
  std::int64_t prompt_len = 0;
  std::int64_t output_len = 0;
  std::vector<std::int64_t> batches;  // by default the powers of two that fit, and the largest batch
  std::int64_t tp = 1;
  std::optional<Precision> precision;    // by default the checkpoint's
  std::optional<DecodeKernels> kernels;  // by default fused, where nothing is an `obstacle`
  std::optional<double> network_gbit;

  [[nodiscard]] Pass pass(double tokens, std::int64_t seq_len) const {
    return {.tokens = tokens, .seq_len = seq_len, .tp = tp, .precision = precision};
  }
};

// The sequences of a batch start together.
struct ServedBatch {
  std::int64_t batch = 0;
  double step_us = 0;               // halfway through the output
  double first_token_ms = 0;        // until every prompt is read
  double tokens_per_s = 0;          // while decoding, of all sequences
  double overall_tokens_per_s = 0;  // output tokens over the time of the prompts and the steps
  double memory_gib = 0;            // on each GPU, at its peak
  bool fits = false;
};

// In GiB, on each GPU.
struct ServingMemory {
  double weights = 0;
  double activations = 0;  // of prompts that are read in pieces
  double runtime = 0;
  double sequence = 0;  // each one's cache and logits, and the activations of a prompt that is read whole
  double capacity = 0;

  [[nodiscard]] double total(std::int64_t batch) const {
    return weights + activations + runtime + static_cast<double>(batch) * sequence;
  }
};

struct ServingForecast {
  std::string model;
  Hardware gpu;
  ServingRequest request;
  DecodeKernels kernels = DecodeKernels::fused;
  std::string_view obstacle;  // why `generate`'s captured step is not forecast, if it is not
  ServingMemory memory;
  std::int64_t max_batch = 0;
  std::vector<ServedBatch> batches;
  std::vector<std::string> warnings;
};

// Throws std::invalid_argument for sizes that cannot run. A lack of memory gets a warning.
ServingForecast forecast_serving(const Model& checkpoint, const Hardware& gpu, const ServingRequest& request);

}  // namespace warpwright
