#include "apps/report/run_report.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "apps/report/files.hpp"
#include "apps/report/fp8_table.hpp"
#include "apps/report/gemm_sections.hpp"
#include "apps/report/gemm_tables.hpp"
#include "apps/report/row_tables.hpp"
#include "apps/runs/json.hpp"
#include "base/log.hpp"
#include "base/text_table.hpp"
#include "ops/gemm/problem_json.hpp"

namespace warpwright {
namespace fs = std::filesystem;
namespace {

void add_verdict(Document& page, const Verdict& verdict) {
  page.callout(verdict.headline, verdict.margin ? tone_of(verdict.margin->outcome()) : Tone::plain);
  for (const std::string& alarm : verdict.alarms) page.callout(alarm, Tone::caution);
  for (const std::string& detail : verdict.details) page.paragraph(detail);
  page.paragraph("What the evidence does not cover:");
  page.list(verdict.limits);
}

void add_comparison(Document& page, const Changes& comparison) {
  page.heading("What changed");
  for (const std::string& warning : comparison.warnings) page.callout("Warning: " + warning, Tone::caution);
  page.paragraph(
      comparison.headline +
      " A product is judged by its speedup over cuBLASLt, which drifts less between runs than its time.");
  page.table(comparison.table);
  page.list(comparison.differences);
}

void add_method(Document& page, const Run& run) {
  page.heading("Method");
  std::vector<std::string> methods{run.info.method};
  for (const GemmComparison& comparison : run.results.gemm) {
    if (!comparison.method.empty() && std::ranges::count(methods, comparison.method) == 0)
      methods.push_back(comparison.method);
  }
  for (const std::string& method : methods) page.paragraph(method);
  std::vector<std::string> facts{"Started: " + run.info.started, "Command: " + run.info.command};
  for (auto& [what, value] : setup_of(run)) facts.push_back(what.append(": ").append(value));
  page.list(facts);
}

Json summary_json(const ShapeResults& shape) {
  Json json = problem_to_json(shape.own().problem);
  if (const Row* ours = fastest(shape.own(), Role::ours))
    json.update({{"winner", ours->kernel}, {"time_us", ours->p50_us.value_or(0)}});
  for (const auto& [role, prefix] : {std::pair(Role::ours, ""), std::pair(Role::baseline, "baseline_")}) {
    const Row* row = fastest(shape.own(), role);
    if (row != nullptr && row->sustained_us) json[prefix + std::string("sustained_us")] = *row->sustained_us;
    if (row != nullptr && row->joules) json[prefix + std::string("joules")] = *row->joules;
  }
  if (const auto lead = our_margin(shape.own()))
    json.update({{"speedup", lead->speedup}, {"noise", lead->noise}, {"outcome", name(lead->outcome())}});
  for (const Column& column : schedule_columns({shape})) {
    if (const auto entry = entry_of(shape, column)) {
      json["schedules"].push_back({{"schedule", column.schedule},
                                   {"kernel", entry->row->kernel},
                                   {"time_us", entry->row->p50_us.value_or(0)},
                                   {"speedup", entry->margin.speedup}});
    }
  }
  return json;
}

Json summary_json(const Fp8Line& line, const Row& row) {
  Json json = row_to_json(row);
  const auto form = json.at("form").get<std::string>();
  if (row.p50_us) json["time_us"] = *row.p50_us;
  if (const auto gain = line.gain(form, false)) json["speedup"] = gain->speedup;
  if (const auto gain = line.gain(form, true))
    json.update({{"quantizing_speedup", gain->speedup}, {"pays", gain->outcome() == Outcome::win}});
  return json;
}

}  // namespace

RunReport::RunReport(Run run, const std::optional<Run>& earlier)
    : run_(std::move(run)), verdict_(verdict_of(run_)) {
  if (!earlier) return;
  comparison_ = compare_runs(run_, *earlier);
  for (const std::string& warning : comparison_->warnings) warn_once(printable(warning));
}

Document RunReport::page() const {
  Document page(run_.info.id + ": " + run_.info.suite + " on " + run_.info.machine.card);
  add_verdict(page, verdict_);
  if (comparison_) add_comparison(page, *comparison_);
  add_gemm_sections(page, run_);
  for (const std::string list : kRowLists) {
    const std::vector<Row> rows = rows_in(run_.results, list);
    if (!rows.empty()) (list == "fp8" ? add_fp8_section : add_case_section)(page, rows);
  }
  add_method(page, run_);
  if (!run_.results.gemm.empty()) {
    page.heading("Every candidate");
    page.table(candidate_table(by_shape(run_.results.gemm)));
  }
  return page;
}

std::vector<fs::path> RunReport::write(const fs::path& folder) const {
  std::vector<ReportFile> files;
  const auto save = [&](const std::string& name, const std::string& content) {
    files.push_back({name, content});
  };
  const Document document = page();
  const Results& results = run_.results;
  save("report.html", document.html());
  save("report.md", document.markdown());
  if (!results.gemm.empty() || results.rows.empty()) save("gemm.csv", to_csv(gemm_rows_table(results.gemm)));
  for (const std::string list : kRowLists) {
    if (const auto rows = rows_in(results, list); !rows.empty())
      save(list + ".csv", to_csv(rows_table(rows)));
  }
  if (!results.profiles.empty()) save("counters.csv", to_csv(profile_table(results.profiles)));
  if (comparison_) save("comparison.csv", to_csv(comparison_->table));
  return write_report_files(folder, files);
}

std::string RunReport::text(const std::vector<fs::path>& files) const {
  std::string text;
  const auto line = [&](const std::string& words) { text += printable(words) + '\n'; };
  line(verdict_.headline);
  std::ranges::for_each(verdict_.details, line);
  std::ranges::for_each(verdict_.alarms, line);
  std::ranges::for_each(run_.results.omitted, line);
  const std::vector<ShapeResults> shapes = by_shape(run_.results.gemm);
  for (const Table& table : {speedup_table(shapes), energy_table(shapes)}) {
    if (!table.rows.empty()) text += '\n' + to_text(table);
  }
  for (const std::string list : kRowLists) {
    const std::vector<Row> rows = rows_in(run_.results, list);
    if (rows.empty()) continue;
    text += '\n' + (list == "fp8" ? to_text(fp8_table(rows)) + '\n' + to_text(fp8_payoff_table(rows))
                                  : to_text(case_table(rows)));
    if (list != "mhc") std::ranges::for_each(untimed_rows(rows), line);
  }
  if (comparison_) text += '\n' + printable(comparison_->headline) + "\n\n" + to_text(comparison_->table);
  text += '\n';
  for (const fs::path& file : files) line("Wrote " + file.string());
  return text;
}

std::string RunReport::json(const std::vector<fs::path>& files) const {
  Json json{{"run_id", run_.info.id},
            {"complete", run_.is_whole()},
            {"outcome", verdict_.margin ? Json(name(verdict_.margin->outcome())) : Json()},
            {"speedup", verdict_.margin ? Json(verdict_.margin->speedup) : Json()},
            {"verdict", verdict_.headline},
            {"warnings", verdict_.alarms},
            {"limits", verdict_.limits},
            {"results", Json::array()},
            {"files", files}};
  for (const ShapeResults& shape : by_shape(run_.results.gemm))
    json["results"].push_back(summary_json(shape));
  const std::vector<Row> fp8 = rows_in(run_.results, "fp8");
  for (const Fp8Line& line : fp8_lines(fp8)) {
    for (const Row* row : line.rows) json["fp8"].push_back(summary_json(line, *row));
  }
  for (const Row& row : run_.results.rows) {
    if (list_of(row) != "fp8") json[list_of(row)].push_back(row_to_json(row));
  }
  for (const Profile& profile : run_.results.profiles) json["profiles"].push_back(profile_to_json(profile));
  if (comparison_) {
    json["comparison"] = comparison_->headline;
    for (const std::string& warning : comparison_->warnings) json["warnings"].push_back(warning);
  }
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace warpwright
