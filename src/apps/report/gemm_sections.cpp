#include "apps/report/gemm_sections.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "apps/report/gemm_tables.hpp"
#include "gpu/datasheet.hpp"
#include "ops/gemm/problem.hpp"

namespace warpwright {
namespace {

Chart speedup_chart(const std::vector<ShapeResults>& shapes) {
  const std::vector<Column> columns = schedule_columns(shapes);
  std::vector<BarGroup> groups;
  for (const ShapeResults& shape : shapes) {
    BarGroup& group = groups.emplace_back(BarGroup{.label = shape.name});
    for (const Column& column : columns) {
      const auto entry = entry_of(shape, column);
      if (!entry || entry->row->role == Role::baseline) continue;
      group.bars.push_back(
          {column.schedule, entry->margin.speedup, fmt::format("{:.2f}×", entry->margin.speedup)});
    }
  }
  return bar_chart("Each schedule's best kernel, as a speedup over the baseline timed with it (dashed)",
                   groups, 1.0);
}

void add_schedules(Document& page, const std::vector<ShapeResults>& shapes) {
  page.heading("Schedules side by side");
  page.paragraph(
      "Speedups are over the baseline that ran in turns with them. Colour marks a difference beyond the "
      "noise.");
  if (std::ranges::any_of(shapes, [](const ShapeResults& shape) { return shape.comparisons.size() > 1; })) {
    page.paragraph(
        "Columns that a script added ran later, in turns with the script's own baseline. At the power limit "
        "the clock "
        "depends on which kernels take turns, so do not set their TFLOP/s against the others'.");
  }
  page.table(summary_table(shapes));
  page.paragraph("TFLOP/s of each schedule's best kernel:");
  page.table(rate_table(shapes));
  for (const Column& column : schedule_columns(shapes)) {
    const Table variants = variant_table(shapes, column.schedule);
    if (variants.header.size() > 2) page.table(variants);
  }
}

// Left out if the table has no rows.
void add_explained(Document& page, const std::string& heading, const std::string& explanation,
                   const Table& table) {
  if (table.rows.empty()) return;
  page.heading(heading);
  page.paragraph(explanation);
  page.table(table);
}

void add_stability(Document& page, const std::vector<ShapeResults>& shapes) {
  add_explained(
      page, "Winner stability",
      "How often our fastest kernel was also the fastest of ours in a repeat of the timing. Where its "
      "lead is within the noise, the runner-up is as good.",
      stability_table(shapes));
}

void add_energy(Document& page, const std::vector<ShapeResults>& shapes) {
  add_explained(
      page, "Sustained time and energy",
      "Our winner and the baseline each ran alone, for long enough to settle at a clock of their "
      "own. At the power limit, the one that spends less energy is the quicker. Energy is the whole "
      "card's, for one call.",
      energy_table(shapes));
}

std::optional<Roof> roof_of(const std::optional<Datasheet>& card, DType dtype) {
  if (!card || ((dtype == DType::e4m3 || dtype == DType::e5m2) && card->fp8_tflops == 0)) return std::nullopt;
  const double peak = peak_tflops(*card, dtype);
  const double terabytes_per_s = card->memory_gb_per_s / 1e3;
  return Roof{fmt::format("{:g} TFLOP/s, {:g} TB/s", peak, terabytes_per_s), peak, terabytes_per_s};
}

void add_roofline(Document& page, const Machine& machine, const std::vector<ShapeResults>& shapes) {
  const auto card = find_datasheet(machine.card);
  std::vector<Roof> roofs;
  std::vector<RooflinePoint> points;
  Table table{
      .header = {"Shape", "FLOP per byte", "Bound", "Roof, TFLOP/s", "cuBLASLt's share", "Our share"}};
  for (const ShapeResults& shape : shapes) {
    const auto tflops = [&](Role role) {
      const Row* row = fastest(shape.own(), role);
      return row != nullptr ? row->tflops.value_or(NAN) : NAN;  // charts and cells leave NaN out
    };
    const GemmProblem& problem = shape.own().problem;
    const double intensity = flops(problem) / least_bytes(problem);
    points.push_back({shape.name, "cuBLASLt", intensity, tflops(Role::baseline)});
    points.push_back({shape.name, "our best", intensity, tflops(Role::ours)});
    const auto roof = roof_of(card, problem.dtype);
    if (!roof) continue;
    if (std::ranges::count(roofs, roof->label, &Roof::label) == 0) roofs.push_back(*roof);
    const double limit = std::min(roof->tflops, intensity * roof->terabytes_per_s);
    table.rows.push_back({shape.name, number_cell(intensity, 0), limit < roof->tflops ? "memory" : "compute",
                          number_cell(limit, 0), percent_cell(tflops(Role::baseline) / limit, 0),
                          percent_cell(tflops(Role::ours) / limit, 0)});
  }
  page.heading("Roofline");
  page.paragraph(card ? fmt::format("The roof is the {} datasheet's dense rate and memory bandwidth. Bytes "
                                    "count each operand once.",
                                    card->name)
                      : fmt::format("There is no datasheet for {}, so no roof is drawn.", machine.card));
  page.chart(roofline_chart("Achieved rate against arithmetic intensity", roofs, points));
  if (!table.rows.empty()) page.table(table);
}

void add_counters(Document& page, const std::vector<Profile>& profiles) {
  if (profiles.empty()) return;
  page.heading("Hardware counters");
  page.paragraph(
      "From Nsight Compute, in a separate process after the timing, with cold caches and unlocked clocks. "
      "Throughputs are shares of the peak. No time on this page was taken under the profiler.");
  page.table(profile_table(profiles));
}

}  // namespace

void add_gemm_sections(Document& page, const Run& run) {
  const std::vector<ShapeResults> shapes = by_shape(run.results.gemm);
  if (shapes.empty()) return;
  page.heading("Speedups by shape");
  page.table(speedup_table(shapes));
  page.chart(speedup_chart(shapes));
  add_schedules(page, shapes);
  add_stability(page, shapes);
  add_energy(page, shapes);
  add_roofline(page, run.info.machine, shapes);
  add_counters(page, run.results.profiles);
}

}  // namespace warpwright
