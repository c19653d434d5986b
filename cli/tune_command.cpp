#include <fmt/format.h>

#include <algorithm>
#include <memory>
#include <nlohmann/json.hpp>

#include "apps/tune/summary.hpp"
#include "apps/workload/listing.hpp"
#include "apps/workload/models/vllm_calls.hpp"
#include "commands.hpp"
#include "ops/gemm/problem.hpp"
#include "output.hpp"
#include "shape_flags.hpp"

namespace warpwright::cli {
namespace {

struct Flags {
  std::vector<std::string> sources;
  ShapeOptions shapes;
  StoreFlags store;
  tune::JobOptions options;
  std::string backend = "auto";
};

std::vector<tune::Product> products_of(const Workload& workload) {
  std::vector<tune::Product> products;
  for (const WorkItem& item : workload.items) {
    products.push_back({item.name, item.problem, item.count});
    for (const AcceleratedCall& call : item.accelerated) products.push_back({call.name, call.problem, 0});
  }
  return products;
}

// `--tp` asks for one rank of a server, unless another flag asks for calls that vLLM never makes.
std::vector<std::int64_t> vllm_tokens_of(const CLI::App& command, const Flags& flags) {
  const PlanOptions& plan = flags.options.plan;
  if (command.count("--tp") == 0 || flags.shapes.training || plan.batch_invariant || plan.sm_limit != 0)
    return {};
  return command.count("--tokens") > 0 ? flags.shapes.tokens : vllm_token_counts();
}

void run(Flags& flags) {
  flags.options.plan.backend = parse_backend(flags.backend);
  flags.shapes.batch_invariant = flags.options.plan.batch_invariant;
  flags.options.store = flags.store.folder();
  flags.options.rank = tune::rank_from_environment();
  flags.options.progress = [](const std::string& line) { fmt::print(stderr, "{}\n", line); };
  const Workload workload = load_and_warn(flags.sources, flags.shapes);
  if (workload.items.empty()) {
    throw std::invalid_argument("there is no product to tune\n" + skipped_text(workload.skipped));
  }
  const tune::TuningJob job = tune::run_job(products_of(workload), flags.options);
  if (flags.store.json) {
    Json json = tune::summary_json(job);
    json["skipped"] = skipped_json(workload.skipped);
    print_json(json);
  } else {
    fmt::print("{}{}", tune::summary_text(job), skipped_text(workload.skipped));
  }
  const auto& outcomes = job.outcomes;
  const auto failed = std::ranges::find(outcomes, tune::Outcome::Status::failed, &tune::Outcome::status);
  if (failed != outcomes.end()) throw std::runtime_error(failed->winner);
  if (!outcomes.empty() && std::ranges::none_of(outcomes, &tune::Outcome::has_time) && job.rank.count == 1) {
    throw std::runtime_error(
        fmt::format("nothing was tuned; {}: {}", describe(outcomes[0].product.problem), outcomes[0].winner));
  }
}

}  // namespace

void add_tune(CLI::App& app) {
  const auto flags = std::make_shared<Flags>();
  tune::JobOptions& options = flags->options;
  CLI::App& command =
      *app.add_subcommand("tune", "Time the candidates for each product, and store the winners");
  command.add_option("SOURCE", flags->sources, source_help())->required();
  add_shape_flags(command, flags->shapes);
  command.add_option_function<double>(
      "--budget", [&options](double seconds) { options.budget_s = seconds; },
      "Seconds to spend, most on the products that take the most time");
  command.add_flag("--exhaustive", options.exhaustive, "Time every candidate, and replace stored winners");
  command.add_option("--backend", flags->backend, "auto, native or cublaslt");
  command.add_option("--sm-limit", options.plan.sm_limit, "Tune for calls that may use only this many SMs");
  command.add_flag("--batch-invariant", options.plan.batch_invariant, "Tune for calls with that option");
  command.add_option("--gpu", options.assumed_gpu, "The card to predict for where there is no GPU (h200)");
  flags->store.add_to(command);
  command.footer(
      "With --tp, a model's products in vLLM are tuned too: at --tokens, or at its captured sizes.");
  command.callback([flags, &command] {
    flags->shapes.vllm_tokens = vllm_tokens_of(command, *flags);
    run(*flags);
  });
}

}  // namespace warpwright::cli
