#include <CLI/Formatter.hpp>
#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <stdexcept>
#include <string>
#include <vector>

#include "analysis_flags.hpp"
#include "apps/analyze/present/present.hpp"
#include "commands.hpp"

namespace warpwright::cli {
namespace {

struct ForecastFlags : AnalysisFlags {
  JobRequest job;
  Counting counting;
  ServingRequest serving;
  bool search = false;
  bool serve = false;
};

// Nearly every flag excludes --serve or --runs, and the lists would bury the help. The groups say the same.
struct GroupedHelp : CLI::Formatter {
  std::string make_option_opts(const CLI::Option* option) const override {
    const std::string text = Formatter::make_option_opts(option);
    return text.substr(0, text.find(" Excludes:"));
  }
};

// --NAME and --no-NAME. Each acts as it is read, so the last counts.
void add_switch(CLI::App& command, const std::string& name, std::optional<bool>& setting,
                const std::string& help) {
  command.add_flag_callback("--" + name, [&setting] { setting = true; }, help)->trigger_on_parse();
  command.add_flag_callback(
             "--no-" + name, [&setting] { setting = false; }, "They do not")
      ->trigger_on_parse();
}

void add_job_flags(CLI::App& command, JobRequest& job) {
  // The last of a repeated flag counts, so that advice can be appended to the command that gave it.
  command.option_defaults()->take_last();
  command.add_option("--seq-len", job.seq_len, "Tokens in a sequence");
  command.add_option("--global-batch", job.global_batch, "Sequences in a step");
  command.add_option("--micro-batch", job.micro_batch, "Sequences on a GPU at once");
  command.add_option("--gpus", job.gpus, "GPUs in the whole job: dp x tp x pp x cp");
  command.add_option("--dp", job.dp, "Data-parallel size; by default what the others leave");
  command.add_option("--tp", job.tp, "Tensor-parallel size");
  command.add_option("--pp", job.pp, "Pipeline stages");
  command.add_option("--vp", job.vp, "The pipeline's interleave: chunks of layers on each stage");
  command.add_option("--first-stage-layers", job.first_stage_layers, "Layers on the pipeline's first stage");
  command.add_option("--last-stage-layers", job.last_stage_layers, "Layers on its last");
  command.add_option("--cp", job.cp, "Context-parallel size");
  command.add_option("--ep", job.ep, "Expert-parallel size, out of a stage's dp x cp x tp ranks");
  command.add_option("--etp", job.etp, "The ranks that divide each expert");
  add_choice<DpMode>(command, "--dp-mode", job.dp_mode, "What the data-parallel ranks shard");
  command.add_option("--shard-size", job.shard_size, "The ranks that share a copy under hsdp");
  add_choice<Recompute>(command, "--recompute", job.recompute, "What the backward pass recomputes");
  command.add_option("--recompute-share", job.recompute_share, "The share of layers under some_layers");
  add_choice<Precision>(command, "--precision", job.precision, "Of the layers' products");
  add_choice<OptimizerState>(command, "--optimizer-state", job.optimizer_state,
                             "Of gradients and moments; bf16 has no master weights");
  add_choice<AttentionKernel>(command, "--attention-kernel", job.attention_kernel,
                              "flash3 stands for cuDNN too");
  add_choice<Dispatcher>(command, "--dispatcher", job.dispatcher, "How tokens reach their experts");
  add_switch(command, "tp-overlap", job.tp_overlap, "Tensor-parallel collectives overlap products");
  add_switch(command, "ep-overlap", job.ep_overlap, "All-to-alls overlap another micro-batch");
  command.add_flag("--cuda-graphs", job.cuda_graphs, "Kernels are launched from CUDA graphs");
  command.add_option("--network-gbit", job.network_gbit, "Gbit/s between nodes, for each GPU");
  command.add_option("--lora-rank", job.lora_rank, "Freeze the weights, and train adapters of this rank");
  command.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::Throw);
}

// Adds --serve, which takes three of the flags that `command` has so far, and refuses the rest.
void add_serving_flags(CLI::App& command, ForecastFlags& flags) {
  const std::vector<CLI::Option*> for_training = command.get_options([](const CLI::Option* option) {
    const std::set<std::string> shared{"SOURCE", "--help", "--tp", "--precision", "--network-gbit"};
    return !shared.contains(option->get_name());
  });
  const std::string usual_group = command.option_defaults()->get_group();
  command.option_defaults()->group("Serving");
  CLI::Option* serve = command.add_flag("--serve", flags.serve,
                                        "Predict inference instead: memory, latency and tokens a second");
  for (CLI::Option* option : for_training) serve->excludes(option->group("Training"));
  ServingRequest& serving = flags.serving;
  serve->needs(command.add_option("--prompt-len", serving.prompt_len, "Tokens in a prompt")->needs(serve));
  serve->needs(
      command.add_option("--output-len", serving.output_len, "Tokens generated for each")->needs(serve));
  command.add_option("--batch", serving.batches, "Batches, such as 1,32; by default up to the largest")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->needs(serve);
  add_choice<DecodeKernels>(command, "--decode-kernels", serving.kernels,
                            "As in vLLM, or as in generate: the default for its dense 16-bit models")
      ->needs(serve);
  command.option_defaults()->group(usual_group);
}

ServingRequest serving_request(const ForecastFlags& flags) {
  ServingRequest request = flags.serving;
  request.tp = flags.job.tp.value_or(1);
  request.precision = flags.job.precision;
  request.network_gbit = flags.job.network_gbit;
  return request;
}

void run(const ForecastFlags& flags, bool is_table) {
  const auto answer = [&](const auto& result) { show(flags, report_of(result), json_text(result)); };
  if (is_table) return answer(read_runs(flags.source));
  if (flags.source.empty() || !flags.gpu)
    throw std::invalid_argument("give a model and --gpu, or --runs FILE.csv");
  const Model model = load_model(flags.source);
  const Hardware gpu = load_hardware(*flags.gpu, flags.store);
  if (flags.serve) return answer(forecast_serving(model, gpu, serving_request(flags)));
  if (flags.search) return answer(search_layouts(model, gpu, flags.job, flags.counting));
  answer(forecast_step(model, gpu, flags.job, flags.counting));
}

}  // namespace

void add_forecast(CLI::App& app) {
  auto flags = std::make_shared<ForecastFlags>();
  CLI::App& command = *app.add_subcommand(
      "forecast", "Predict the speed and memory of training or serving, or find a layout");
  command.formatter(std::make_shared<GroupedHelp>());
  command.add_option("SOURCE", flags->source, "A built-in model or a Hugging Face config");
  add_job_flags(command, flags->job);
  add_counting_flags(command, flags->counting);
  command.add_flag("--search", flags->search,
                   "Rank the layouts that fit, among the sizes and modes left open");
  add_serving_flags(command, *flags);
  const std::vector<CLI::Option*> for_one_job = command.get_options();
  CLI::Option* runs = command
                          .add_option("--runs", flags->source,
                                      "Predict each row of a table of runs, which gives every setting")
                          ->type_name("FILE");
  for (CLI::Option* option : for_one_job) {
    if (option != command.get_help_ptr()) runs->excludes(option);
  }
  runs->excludes(add_analysis_flags(command, *flags));
  command.callback([flags, runs] { run(*flags, runs->count() > 0); });
}

}  // namespace warpwright::cli
