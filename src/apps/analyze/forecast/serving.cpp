#include "apps/analyze/forecast/serving.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "apps/analyze/forecast/serving_times.hpp"
#include "apps/analyze/resident.hpp"
#include "apps/workload/models/generate_calls.hpp"

namespace warpwright {
namespace {

// Servers read long prompts in pieces of about so many tokens, which bounds their activations.
// `generate` reads them whole.
constexpr double kPrefillChunk = 8192;
constexpr double kLogitBytes = 4;
constexpr double kMostBatch = 1e9;
constexpr std::int64_t kMostTpTried = 128;

// Why the times of `generate`'s captured step are not forecast, or nothing. Their constants are from dense
// models in 16 bits.
std::string_view obstacle(const Model& model, const Hardware& gpu, const ServingRequest& request) {
  if (generate_calls(model, model.outer_linears.back(), 1, {}).empty()) return "this architecture";
  const Pass pass = request.pass(1, 1);
  for (const Layer& layer : model.layers) {
    if (layer.experts > 0) return "experts";
    if (std::ranges::any_of(layer.linears,
                            [&](const Linear& linear) { return weight_bytes(linear, pass) < 2; }))
      return "quantized weights";
  }
  if (model.kv_cache_bits < 16) return "a quantized cache";
  if (request.tp > 1) return "tensor parallelism";
  return gpu.rated.compute_capability == 90 ? "" : "this GPU";
}

DecodeKernels kernels_for(const Model& model, const Hardware& gpu, const ServingRequest& request) {
  return request.kernels.value_or(obstacle(model, gpu, request).empty() ? DecodeKernels::fused
                                                                        : DecodeKernels::separate);
}

// A token's elements: the residual stream, and the input and result of the widest product.
double separate_activations(const Model& model, const Layer& layer, const Pass& pass) {
  double widest = 0;
  for (const Operation& operation : layer_operations(model, layer, pass)) {
    const ProductShape& shape = operation.shape;
    widest = std::max(widest, shape.batch * shape.m * (shape.n + shape.k) / pass.tokens);
  }
  return widest + static_cast<double>(model.hidden * model.residual_streams);
}

// The stream, its norm, attention's result, and the wider of the activation and q, k and v.
double fused_activations(const Model& model, const Layer& layer, const Pass& pass) {
  const Attention& mixer = layer.attention;
  const std::int64_t wide =
      std::max(layer.mlp_width + layer.experts_per_token * layer.expert_width,
               mixer.heads * mixer.qk_dim + mixer.kv_heads * (mixer.qk_dim + mixer.v_dim));
  return static_cast<double>(model.hidden * (model.residual_streams + 1)) +
         static_cast<double>(wide + mixer.heads * mixer.v_dim) / static_cast<double>(pass.tp);
}

ServingMemory serving_memory(const GroupedModel& grouped, const Hardware& gpu,
                             const ServingRequest& request) {
  const Model& model = grouped.model;
  const bool whole_prompts = kernels_for(model, gpu, request) == DecodeKernels::fused;
  const Pass prompt = request.pass(kPrefillChunk, request.prompt_len);
  double token_gib = 0;
  for (const LayerGroup& group : grouped.groups) {
    const auto elements = whole_prompts ? fused_activations : separate_activations;
    token_gib = std::max(token_gib, 2 * elements(model, *group.layer, prompt) / kGib);
  }
  const double at_first_gib =
      cache_gib(model, prompt) + (whole_prompts ? static_cast<double>(request.prompt_len) * token_gib : 0);
  const double at_last_gib = cache_gib(model, request.pass(1, request.prompt_len + request.output_len));
  return {.weights = weights_gib(model, prompt),
          .activations = whole_prompts ? 0 : kPrefillChunk * token_gib,
          .runtime = kRuntimeGib,
          .sequence = std::max(at_first_gib, at_last_gib) +
                      kLogitBytes * static_cast<double>(model.vocabulary) / kGib,
          .capacity = gpu.rated.memory_gib};
}

std::int64_t largest_batch(const ServingMemory& memory) {
  return static_cast<std::int64_t>(
      std::clamp(std::floor((memory.capacity - memory.total(0)) / memory.sequence), 0.0, kMostBatch));
}

ServedBatch serve(const ServingClock& clock, std::int64_t batch, std::int64_t output_len) {
  const auto sequences = static_cast<double>(batch);
  const auto outputs = static_cast<double>(output_len);
  const double step_s = clock.step_s(sequences);
  const double first_s = clock.first_token_s(sequences);
  return {.batch = batch,
          .step_us = 1e6 * step_s,
          .first_token_ms = 1e3 * first_s,
          .tokens_per_s = sequences / step_s,
          .overall_tokens_per_s = sequences * outputs / (first_s + (outputs - 1) * step_s)};
}

std::vector<std::int64_t> usual_batches(std::int64_t most) {
  std::vector<std::int64_t> batches;
  for (std::int64_t batch = 1; batch < most; batch *= 2) batches.push_back(batch);
  if (most > 0) batches.push_back(most);
  return batches;
}

std::string way_to_fit(const GroupedModel& model, const Hardware& gpu, ServingRequest request,
                       std::int64_t batch) {
  while (++request.tp <= kMostTpTried) {
    try {
      if (largest_batch(serving_memory(model, gpu, request)) >= batch)
        return fmt::format("it fits with --tp {}", request.tp);
    } catch (const std::invalid_argument&) {
      continue;  // the size does not divide the model's
    }
  }
  return fmt::format("no --tp up to {} makes it fit", kMostTpTried);
}

}  // namespace

ServingForecast forecast_serving(const Model& checkpoint, const Hardware& gpu,
                                 const ServingRequest& request) {
  require_count("the prompt length", request.prompt_len);
  require_count("the output length", request.output_len);
  require_count("the tensor-parallel size", request.tp);
  for (const std::int64_t batch : request.batches) require_count("a batch", batch);
  if (request.network_gbit) require_positive("the network's Gbit/s", *request.network_gbit);
  if (request.precision) (void)gpu.peak_tflops(*request.precision);
  const Model model = request.precision ? checkpoint : runnable_on(gpu, checkpoint);
  const GroupedModel grouped(model);
  const ServingMemory memory = serving_memory(grouped, gpu, request);
  ServingForecast forecast{.model = model.name,
                           .gpu = gpu,
                           .request = request,
                           .kernels = kernels_for(model, gpu, request),
                           .obstacle = obstacle(model, gpu, request),
                           .memory = memory,
                           .max_batch = largest_batch(memory),
                           .warnings = model.warnings};

  const ServingClock clock(grouped, gpu, request, forecast.kernels);
  std::int64_t wanted = 1;
  for (const std::int64_t batch :
       request.batches.empty() ? usual_batches(forecast.max_batch) : request.batches) {
    ServedBatch& served = forecast.batches.emplace_back(serve(clock, batch, request.output_len));
    served.memory_gib = memory.total(batch);
    served.fits = batch <= forecast.max_batch;
    wanted = std::max(wanted, batch);
  }
  if (wanted > forecast.max_batch) {
    forecast.warnings.push_back(
        fmt::format("a batch of {} does not fit in memory: it needs about {:.0f} GiB on each GPU, and the {} "
                    "has {:g}; {}",
                    wanted, memory.total(wanted), gpu.rated.name, memory.capacity,
                    way_to_fit(grouped, gpu, request, wanted)));
  }
  if (request.tp > gpu.rated.gpus_per_node) {
    forecast.warnings.push_back(fmt::format("a tensor-parallel size of {} spans nodes of {} GPUs", request.tp,
                                            gpu.rated.gpus_per_node));
  }
  return forecast;
}

}  // namespace warpwright
