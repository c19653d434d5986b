#include "apps/report/gemm_tables.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "apps/report/row_tables.hpp"
#include "apps/runs/json.hpp"
#include "ops/gemm/problem.hpp"

namespace warpwright {
namespace {

constexpr std::size_t kStallsShown = 3;

// The run's own come before those that scripts added.
std::vector<Column> columns_of(const std::vector<ShapeResults>& shapes, bool by_variant) {
  std::vector<const GemmComparison*> comparisons;
  for (const ShapeResults& shape : shapes)
    comparisons.insert(comparisons.end(), shape.comparisons.begin(), shape.comparisons.end());
  std::ranges::stable_partition(comparisons,
                                [](const GemmComparison* comparison) { return comparison->method.empty(); });
  std::vector<Column> columns;
  for (const GemmComparison* comparison : comparisons) {
    for (const Row& row : comparison->rows) {
      if (!is_timed(row) || (by_variant && row.variant.empty())) continue;
      const Column column{row.source, by_variant ? row.variant : ""};
      if (std::ranges::count(columns, column) == 0) columns.push_back(column);
    }
  }
  return columns;
}

std::vector<Column> variants_of(const std::vector<ShapeResults>& shapes, const std::string& schedule) {
  std::vector<Column> columns = columns_of(shapes, true);
  std::erase_if(columns, [&](const Column& column) { return column.schedule != schedule; });
  return columns;
}

Table grid(const std::vector<ShapeResults>& shapes, const std::vector<Column>& columns,
           Cell (*show)(const Entry&)) {
  Table table{.header = {"Shape"}};
  for (const Column& column : columns) table.header.push_back(column.title());
  for (const ShapeResults& shape : shapes) {
    auto& cells = table.rows.emplace_back(1, shape.name);
    for (const Column& column : columns) {
      const auto entry = entry_of(shape, column);
      cells.push_back(entry ? show(*entry) : Cell{});
    }
  }
  return table;
}

// Removes the columns that say nothing in any row.
Table without_empty_columns(Table table) {
  for (auto& row : table.rows) row.resize(table.header.size());
  for (auto column = std::ssize(table.header); column-- > 0;) {
    if (std::ranges::any_of(table.rows, [&](const auto& row) { return !row[column].text.empty(); })) continue;
    table.header.erase(table.header.begin() + column);
    for (auto& row : table.rows) row.erase(row.begin() + column);
  }
  return table;
}

Cell noise_cell(const Margin& margin) {
  return {fmt::format("±{:.1f}%", 100 * margin.noise), 100 * margin.noise};
}

Cell fraction_cell(int part, int whole, Tone tone) {
  if (whole == 0) return {};
  return {fmt::format("{} of {}", part, whole), 1.0 * part / whole, tone};
}

Cell throttled_cell(const Row& row) {
  return fraction_cell(row.throttled_samples, row.samples,
                       row.throttled_samples > 0 ? Tone::caution : Tone::plain);
}

Cell clock_cell(const std::vector<ClockSample>& clocks) {
  if (clocks.empty()) return {};
  const auto [slowest, quickest] = std::ranges::minmax(clocks, {}, &ClockSample::sm_mhz);
  if (slowest.sm_mhz == quickest.sm_mhz) return number_cell(slowest.sm_mhz, 0);
  return {fmt::format("{:.0f} to {:.0f}", slowest.sm_mhz, quickest.sm_mhz), slowest.sm_mhz};
}

std::string main_stalls(const Profile& profile) {
  std::vector<std::pair<double, std::string>> stalls;
  stalls.reserve(profile.stall_percent.size());
  for (const auto& [reason, percent] : profile.stall_percent) stalls.emplace_back(percent, reason);
  std::ranges::sort(stalls, std::greater{});
  stalls.resize(std::min(stalls.size(), kStallsShown));
  std::string text;
  for (const auto& [percent, reason] : stalls)
    text += fmt::format("{}{} {:.0f}%", text.empty() ? "" : ", ", reason, percent);
  return text;
}

}  // namespace

std::string Column::title() const { return variant.empty() ? schedule : schedule + ", " + variant; }

std::string title_of(const Row& row) { return Column{row.source, row.variant}.title(); }

std::vector<Column> schedule_columns(const std::vector<ShapeResults>& shapes) {
  return columns_of(shapes, false);
}

std::optional<Entry> entry_of(const ShapeResults& shape, const Column& column) {
  const auto belongs = [&](const Row& row) {
    return row.source == column.schedule && (column.variant.empty() || row.variant == column.variant);
  };
  for (const GemmComparison* comparison : shape.comparisons) {
    const Row* row = fastest(comparison->rows, belongs);
    const Row* baseline = fastest(*comparison, Role::baseline);
    if (row != nullptr && baseline != nullptr) return Entry{row, margin(*row, *baseline)};
  }
  return std::nullopt;
}

Table speedup_table(const std::vector<ShapeResults>& shapes) {
  Table table{.header = {"Shape", "Speedup", "Outcome", "Noise", "Ours, µs", "cuBLASLt, µs", "Our TFLOP/s",
                         "Schedule", "Name"}};
  for (const ShapeResults& shape : shapes) {
    const Row* baseline = fastest(shape.own(), Role::baseline);
    const Cell baseline_us = baseline != nullptr ? number_cell(baseline->p50_us, 1) : Cell{};
    const Row* ours = fastest(shape.own(), Role::ours);
    if (ours == nullptr) {
      table.rows.push_back({shape.name, "", "not timed", "", "", baseline_us, "", "", shape.own().label});
      continue;
    }
    const auto lead = our_margin(shape.own());
    table.rows.push_back(
        {shape.name, lead ? speedup_cell(*lead) : Cell{},
         lead ? toned_cell(std::string(name(lead->outcome())), tone_of(lead->outcome())) : "no baseline",
         lead ? noise_cell(*lead) : Cell{}, number_cell(ours->p50_us, 1), baseline_us,
         number_cell(ours->tflops, 0), title_of(*ours), shape.own().label});
  }
  return without_empty_columns(std::move(table));
}

Table summary_table(const std::vector<ShapeResults>& shapes) {
  Table table{.header = {"Schedule", "Variant", "Shapes", "Geometric mean", "Worst", "Best"}};
  const auto add = [&](const Column& column, const std::string& variant) {
    std::vector<Margin> margins;
    for (const ShapeResults& shape : shapes) {
      const auto entry = entry_of(shape, column);
      if (entry && entry->row->role != Role::baseline) margins.push_back(entry->margin);
    }
    if (margins.empty()) return;
    const auto [worst, best] = std::ranges::minmax(margins, {}, &Margin::speedup);
    table.rows.push_back({column.schedule, variant, number_cell(static_cast<double>(margins.size()), 0),
                          speedup_cell(overall(margins)), speedup_cell(worst), speedup_cell(best)});
  };
  for (const Column& column : schedule_columns(shapes)) {
    add(column, "best on each shape");
    for (const Column& variant : variants_of(shapes, column.schedule)) add(variant, variant.variant);
  }
  return table;
}

Table rate_table(const std::vector<ShapeResults>& shapes) {
  return grid(shapes, schedule_columns(shapes),
              [](const Entry& entry) { return number_cell(entry.row->tflops, 0); });
}

Table variant_table(const std::vector<ShapeResults>& shapes, const std::string& schedule) {
  return grid(shapes, variants_of(shapes, schedule),
              [](const Entry& entry) { return speedup_cell(entry.margin); });
}

Table stability_table(const std::vector<ShapeResults>& shapes) {
  Table table{.header = {"Shape", "Winner", "Repeats won", "Throttled samples", "SM clock, MHz", "Runner-up",
                         "Lead", "Noise"}};
  for (const ShapeResults& shape : shapes) {
    const auto result = stability(shape.own());
    if (!result) continue;
    std::vector<Cell> cells{shape.name, title_of(*result->winner),
                            fraction_cell(result->kept, result->repeats, Tone::plain),
                            throttled_cell(*result->winner), clock_cell(shape.own().clocks)};
    if (result->runner_up != nullptr) {
      const Margin lead = margin(*result->winner, *result->runner_up);
      cells.insert(cells.end(), {title_of(*result->runner_up), speedup_cell(lead), noise_cell(lead)});
    }
    table.rows.push_back(std::move(cells));
  }
  return without_empty_columns(std::move(table));
}

Table energy_table(const std::vector<ShapeResults>& shapes) {
  Table table{.header = {"Shape", "Sustained speedup", "Ours, µs", "cuBLASLt, µs", "Ours, mJ", "cuBLASLt, mJ",
                         "Our pJ/FLOP"}};
  const auto energy_cell = [](const Row& row, double factor, int digits) {
    return row.joules ? number_cell(*row.joules * factor, digits) : Cell{};
  };
  const Row absent;
  for (const ShapeResults& shape : shapes) {
    const auto best = [&](Role role) -> const Row& {
      const Row* row = fastest(shape.own(), role);
      return row != nullptr ? *row : absent;
    };
    const Row& ours = best(Role::ours);
    const Row& baseline = best(Role::baseline);
    if (!ours.sustained_us && !baseline.sustained_us) continue;
    const bool both = ours.sustained_us && baseline.sustained_us;
    table.rows.push_back(
        {shape.name, both ? speedup_cell({*baseline.sustained_us / *ours.sustained_us}) : Cell{},
         number_cell(ours.sustained_us, 1), number_cell(baseline.sustained_us, 1), energy_cell(ours, 1e3, 2),
         energy_cell(baseline, 1e3, 2), energy_cell(ours, 1e12 / flops(shape.own().problem), 2)});
  }
  return without_empty_columns(std::move(table));
}

Table profile_table(const std::vector<Profile>& profiles) {
  Table table{
      .header = {"Shape", "Schedule", "Tensor cores, %", "DRAM, %", "L2, %", "Occupancy, %", "Main stalls"}};
  for (const Profile& profile : profiles) {
    table.rows.push_back({describe(profile.problem), profile.schedule, number_cell(profile.tensor_percent, 1),
                          number_cell(profile.dram_percent, 1), number_cell(profile.l2_percent, 1),
                          number_cell(profile.occupancy_percent, 1), main_stalls(profile)});
  }
  return table;
}

Table candidate_table(const std::vector<ShapeResults>& shapes) {
  Table table{.header = {"Shape", "Schedule", "Check", "p50, µs", "Spread", "TFLOP/s", "Speedup",
                         "Throttled samples", "Kernel", "Reason"}};
  for (const ShapeResults& shape : shapes) {
    for (const GemmComparison* comparison : shape.comparisons) {
      for (const Row& row : comparison->rows) {
        table.rows.push_back({shape.name, title_of(row), check_cell(row), number_cell(row.p50_us, 1),
                              percent_cell(row.spread), number_cell(row.tflops, 0),
                              number_cell(row.speedup, 3, "×"), throttled_cell(row), row.kernel, row.reason});
      }
    }
  }
  return without_empty_columns(std::move(table));
}

Table gemm_rows_table(const std::vector<GemmComparison>& comparisons) {
  Table table{.header = {"m",
                         "n",
                         "k",
                         "batch",
                         "dtype",
                         "layout",
                         "problem",
                         "label",
                         "role",
                         "schedule",
                         "variant",
                         "kernel",
                         "check",
                         "p50_us",
                         "spread",
                         "tflops",
                         "speedup",
                         "samples",
                         "throttled_samples",
                         "reason",
                         "sustained_us",
                         "joules"}};
  for (const GemmComparison& comparison : comparisons) {
    const GemmProblem& problem = comparison.problem;
    for (const Row& row : comparison.rows) {
      table.rows.push_back({std::to_string(problem.m),
                            std::to_string(problem.n),
                            std::to_string(problem.k),
                            std::to_string(problem.batch),
                            std::string(name(problem.dtype)),
                            std::string(name(problem.layout)),
                            describe(problem),
                            comparison.label,
                            std::string(name(row.role)),
                            row.source,
                            row.variant,
                            row.kernel,
                            std::string(name(row.check)),
                            number_cell(row.p50_us, 2),
                            number_cell(row.spread, 4),
                            number_cell(row.tflops, 1),
                            number_cell(row.speedup, 4),
                            std::to_string(row.samples),
                            std::to_string(row.throttled_samples),
                            row.reason,
                            number_cell(row.sustained_us, 2),
                            number_cell(row.joules, 6)});
    }
  }
  return table;
}

}  // namespace warpwright
