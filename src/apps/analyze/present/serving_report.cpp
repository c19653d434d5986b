#include <fmt/format.h>

#include <string>
#include <vector>

#include "apps/analyze/present/present.hpp"

namespace warpwright {
namespace {

std::string engine_of(const ServingForecast& forecast) {
  const bool fused = forecast.kernels == DecodeKernels::fused;
  if (fused && forecast.obstacle.empty()) return "The times are those of warpwright's generate.";
  std::string engine = fmt::format("The times are those of an engine with {}.",
                                   fused ? "fused kernels" : "a kernel for each operation, such as vLLM");
  if (forecast.obstacle.empty()) return engine;
  return fmt::format("{} warpwright's generate is not forecast for {}.", engine, forecast.obstacle);
}

}  // namespace

Report report_of(const ServingForecast& forecast) {
  const ServingRequest& request = forecast.request;
  const ServingMemory& memory = forecast.memory;
  Report out(fmt::format("Serving {} on {} x {}", forecast.model, request.tp, forecast.gpu.rated.name),
             forecast.warnings);
  out.headline(fmt::format("With prompts of {} tokens and outputs of {}, {}.", request.prompt_len,
                           request.output_len,
                           forecast.max_batch > 0 ? fmt::format("the largest batch is {}", forecast.max_batch)
                                                  : "no sequence fits in memory"));
  out.paragraph(
      fmt::format("Of each GPU's {:g} GiB the weights take {:.1f} in {}, the runtime and shared activations "
                  "{:.1f}, and each "
                  "sequence {:.3g}. Achievable rates are from {}.",
                  memory.capacity, memory.weights,
                  request.precision ? choice_name(*request.precision) : "the checkpoint's precision",
                  memory.runtime + memory.activations, memory.sequence, forecast.gpu.origin));
  out.paragraph(engine_of(forecast));
  if (forecast.batches.empty()) return out;

  Table table{{"Batch", "First token ms", "Step us", "Tokens/s", "For each sequence",
               "With the prompts' time", "GiB a GPU", "Fits"}};
  std::vector<BarGroup> rates;
  std::vector<BarGroup> steps;
  for (const ServedBatch& served : forecast.batches) {
    const Cell decoding = number_cell(served.tokens_per_s, 0);
    const Cell overall = number_cell(served.overall_tokens_per_s, 0);
    const Cell own = number_cell(1e6 / served.step_us, 1);
    table.rows.push_back({number_cell(served.batch, 0), number_cell(served.first_token_ms, 1),
                          number_cell(served.step_us, 0), decoding, own, overall,
                          number_cell(served.memory_gib, 1),
                          served.fits ? Cell("yes") : toned_cell("no", Tone::bad)});
    const std::string label =
        fmt::format("batch {}{}", served.batch, served.fits ? "" : ", which does not fit");
    rates.push_back({label,
                     {{"while decoding", served.tokens_per_s, decoding.text},
                      {"with the prompts' time", served.overall_tokens_per_s, overall.text}}});
    steps.push_back({label, {{"", 1e6 / served.step_us, own.text}}});
  }
  out.table(table);
  out.chart(bar_chart("Output tokens a second, by batch", rates));
  out.chart(bar_chart("Tokens a second for each sequence, by batch", steps));
  return out;
}

}  // namespace warpwright
