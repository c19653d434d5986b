#include "apps/bench/gemm_bench.hpp"

#include <fmt/core.h>

#include <utility>

#include "apps/bench/screening.hpp"
#include "apps/report/ranking.hpp"
#include "measure/comparison.hpp"
#include "measure/energy.hpp"
#include "ops/gemm/sm90/fit.hpp"
#include "ops/gemm/testbed.hpp"
#include "ops/gemm/vendor/vendor.hpp"

namespace warpwright::bench {
namespace {

Measured listed(const gemm::Task& task, const Selection& selection) {
  Measured measured{.comparison = {.problem = task.problem}};
  const auto add = [&](Row row, const gemm::AnyKernel& kernel) {
    measured.comparison.rows.push_back(std::move(row));
    measured.kernels.push_back(kernel);
  };
  const auto why_no_vendor = gemm::why_not_vendor(task);
  if (!why_no_vendor) add({.role = Role::baseline, .source = "cuBLASLt"}, gemm::VendorDefault{});
  if (selection.has("vendor")) {
    const std::vector<gemm::LtAlgorithm> shortlist = gemm::vendor_algorithms(task);
    for (std::size_t i = 1; i < shortlist.size(); ++i)
      add({.role = Role::vendor, .source = "cuBLASLt, other"}, shortlist[i]);
  }
  for (const auto& [config, variant] : selected_configs(task, selection)) {
    add({.source = gemm::schedule_name(config), .variant = variant}, config);
  }
  if (const auto reason = gemm::why_not_native(task)) {
    add({.source = "ours", .check = Check::skipped, .reason = *reason}, gemm::GemmConfig{});
  }
  if (why_no_vendor) {
    add({.role = Role::baseline, .source = "cuBLASLt", .check = Check::skipped, .reason = *why_no_vendor},
        gemm::VendorDefault{});
  }
  return measured;
}

// Compiles and checks the rows as tuning would. Skipped rows come last, so a row's place is its number.
void check(Measured& measured, const gemm::Testbed& testbed, measure::Comparison& comparison) {
  std::vector<Row>& rows = measured.comparison.rows;
  std::vector<measure::Candidate> candidates;
  for (std::size_t i = 0; i < rows.size() && rows[i].check != Check::skipped; ++i)
    candidates.push_back(testbed.candidate(measured.kernels[i]));
  comparison.add(candidates);
  for (std::size_t i = 0; i < candidates.size(); ++i) {
    rows[i].kernel = comparison.results()[i].name;
    rows[i].reason = comparison.results()[i].failure;
    if (!rows[i].reason.empty()) rows[i].check = Check::failed;
  }
}

// The baseline's row and our winner's, where they were timed.
measure::Numbers rivals(const GemmComparison& comparison) {
  measure::Numbers found;
  for (const Role role : {Role::baseline, Role::ours}) {
    if (const Row* row = fastest(comparison, role)) found.push_back(row - comparison.rows.data());
  }
  return found;
}

}  // namespace

Measured measure_gemm(const gemm::Task& task, const Selection& selection, measure::Timer timer, int repeats,
                      const measure::CardMonitor& monitor) {
  const gpu::DeviceScope scope(task.device.ordinal);
  const gpu::OwnedStream stream = gpu::make_stream();
  gemm::Testbed testbed(task, {}, stream.get());
  Measured measured = listed(task, selection);
  measure::Comparison comparison(testbed, stream.get());
  check(measured, testbed, comparison);
  time_rows(measured.comparison, repeats, [&](const std::vector<std::size_t>& rows, int rounds) {
    GroupTiming group;
    group.clock = monitor.watch([&] {
      group.timings =
          measure::time_in_turns(timer, comparison.calls(rows), testbed.copies(), rounds, stream.get());
    });
    return group;
  });
  if (timer != measure::Timer::graph) return measured;

  const measure::Numbers rows = rivals(measured.comparison);
  const auto consumed = measure::consumption(comparison.calls(rows), testbed.copies(), monitor, stream.get());
  for (std::size_t i = 0; i < rows.size(); ++i) {
    measured.comparison.rows[rows[i]].sustained_us = consumed[i].time_us;
    measured.comparison.rows[rows[i]].joules = consumed[i].joules;
  }
  return measured;
}

std::string gemm_method(measure::Timer timer, int repeats) {
  return fmt::format(
      "The baseline is the first choice of cuBLASLt's heuristic. Every candidate is checked against a plain "
      "reference first. "
      "Operands are random normal, and B rotates through copies so that it is not in the L2. {} {}",
      method_of(timer), screening_method(repeats));
}

}  // namespace warpwright::bench
