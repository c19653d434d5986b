#include "survey/survey.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <stdexcept>

#include "base/problem.hpp"
#include "base/text_table.hpp"
#include "survey/supervisor.hpp"
#include "survey/sweep.hpp"
#include "workload/listing.hpp"

namespace warpwright::survey {
namespace {

constexpr double kPatienceS = 60;  // for one candidate's check

void validate(const Request& request) {
  constexpr std::array<std::string_view, 4> kTimers{"graph", "kernel", "sync", kDeepSpeedTimer};
  if (std::ranges::count(kTimers, request.timer) == 0) {
    throw std::invalid_argument(
        fmt::format("unknown timer '{}': use {}", printable(request.timer), fmt::join(kTimers, ", ")));
  }
  if (request.budget_s && !(*request.budget_s > 0))
    throw std::invalid_argument(fmt::format("a budget of {} s leaves no time to sweep", *request.budget_s));
  if (request.batch < 1)
    throw std::invalid_argument(fmt::format("a batch of {} holds no product", request.batch));
}

// The classic calls have no epilogue, and both libraries are to do the same work.
GemmProblem bare(const GemmProblem& full, std::int64_t batch) {
  const GemmProblem problem{.m = full.m,
                            .n = full.n,
                            .k = full.k,
                            .batch = full.batch == 1 ? batch : full.batch,
                            .dtype = full.dtype,
                            .out_dtype = full.out_dtype,
                            .layout = full.layout,
                            .a = full.a,
                            .b = full.b,
                            .d = output_columns(full) == full.n ? full.d : Strides{}};
  warpwright::validate(problem);
  return canonical(problem);
}

}  // namespace

Survey plan_survey(const Workload& workload, const Request& request) {
  validate(request);
  Survey survey{.timer = request.timer, .skipped = workload.skipped};
  for (const WorkItem& item : workload.items) {
    const GemmProblem problem = bare(item.problem, request.batch);
    if (size_bytes(problem.dtype) == 1) {
      survey.skipped.push_back({.source = item.name,
                                .what = describe(problem),
                                .reason = "8-bit products are not swept; --dtype bf16 sweeps their shapes"});
    } else if (std::ranges::count(survey.products, problem, &Product::problem) == 0) {
      survey.products.push_back({.name = item.name, .problem = problem});
    }
  }
  if (survey.products.empty())
    throw std::invalid_argument("there is no product to sweep\n" + skipped_text(survey.skipped));
  survey.budget_s =
      request.budget_s ? *request.budget_s / static_cast<double>(survey.products.size()) : kUsualBudgetS;
  return survey;
}

void run_survey(Survey& survey, const std::function<void(const Product&)>& on_done) {
  supervise(survey, sweep_products, kPatienceS, on_done);
}

}  // namespace warpwright::survey
