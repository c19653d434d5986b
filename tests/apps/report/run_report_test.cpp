#include "apps/report/run_report.hpp"

#include <gmock/gmock.h>

#include "apps/report/gemm_tables.hpp"
#include "apps/report/row_tables.hpp"
#include "base/files.hpp"
#include "sample_runs.hpp"
#include "support/folders.hpp"

namespace warpwright {
namespace {

using test::comparison_with;
using test::finalist;
using test::mhc_row;
using test::run_with;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

constexpr GemmProblem kWide{.m = 512, .n = 11008, .k = 4096};

std::string headline(const std::vector<GemmComparison>& comparisons) {
  return verdict_of(run_with(comparisons)).headline;
}

TEST(Report, ShowsOurTimeWhereThereIsNoBaseline) {
  GemmComparison comparison{
      .problem = {.m = 64, .n = 512, .k = 512, .experts = 8},
      .rows = {finalist(Role::ours, "tiled", {90, 90}), finalist(Role::ours, "persistent", {80, 80})}};
  for (Row& row : comparison.rows) row.speedup.reset();
  comparison.rows.push_back(
      {.role = Role::baseline, .source = "cuBLASLt", .check = Check::skipped, .reason = "it has none"});
  const RunReport report(run_with({comparison}));
  EXPECT_THAT(report.text({}), testing::ContainsRegex("experts=8 +no baseline +80.0 .* persistent"));
  EXPECT_THAT(report.json({}), HasSubstr("\"time_us\": 80.0"));
  EXPECT_THAT(report.page().markdown(), HasSubstr("it has none"));
  EXPECT_THAT(report.page().markdown(), HasSubstr("1.125×"));
}

TEST(Report, SetsOurEnergyBesideTheBaselines) {
  GemmComparison comparison = comparison_with({190, 190, 190});
  EXPECT_THAT(RunReport(run_with({comparison})).page().markdown(), Not(HasSubstr("Sustained")));
  comparison.rows[0].sustained_us = 220;
  comparison.rows[1].sustained_us = 200;
  EXPECT_THAT(RunReport(run_with({comparison})).text({}), Not(HasSubstr("mJ")));
  comparison.rows[0].joules = 0.154;
  comparison.rows[1].joules = 0.14;
  const RunReport report(run_with({comparison}));
  EXPECT_THAT(report.text({}), testing::ContainsRegex("1.100× +200.0 +220.0 +140.00 +154.00 +1.02"));
  EXPECT_THAT(report.page().markdown(), HasSubstr("Sustained time and energy"));
  const Json result = Json::parse(report.json({}))["results"][0];
  EXPECT_EQ(result["joules"], 0.14);
  EXPECT_EQ(result["baseline_sustained_us"], 220);
}

TEST(Verdict, IsJudgedAgainstTheNoise) {
  EXPECT_THAT(headline({comparison_with({190, 190, 190})}),
              StartsWith("Win: our kernels run at 1.053 times"));
  EXPECT_THAT(headline({comparison_with({210, 210, 210})}), StartsWith("Loss"));
  EXPECT_THAT(headline({comparison_with({199, 199, 199})}), StartsWith("Tie"));
  EXPECT_THAT(headline({comparison_with({175, 190, 205})}), StartsWith("Tie"));
  GemmComparison wild = comparison_with({190, 190, 190});
  wild.rows[1].spread = 0.2;
  EXPECT_THAT(headline({wild}), StartsWith("Tie"));
}

TEST(Verdict, IsTheGeometricMeanOverShapes) {
  const std::string text =
      headline({comparison_with({100, 100, 100}), comparison_with({400, 400, 400}, kWide)});
  EXPECT_THAT(text, StartsWith("Tie: our kernels run at 1.000 times"));
  EXPECT_THAT(text, HasSubstr("1 win, 0 ties and 1 loss"));
}

TEST(Verdict, AWrongResultNeverWins) {
  GemmComparison comparison = comparison_with({100, 100, 100});
  comparison.rows[1].check = Check::failed;
  const Verdict verdict = verdict_of(run_with({comparison}));
  EXPECT_THAT(verdict.headline, StartsWith("No verdict"));
  EXPECT_THAT(verdict.alarms, ElementsAre(HasSubstr("1 candidate failed")));
  EXPECT_THAT(verdict.limits, Contains(HasSubstr("leaves out 1 shape")));
}

TEST(Verdict, AFasterVendorAlgorithmIsNotOursAndIsReported) {
  GemmComparison comparison = comparison_with({190, 190, 190});
  comparison.rows.push_back(finalist(Role::vendor, "cuBLASLt, tuned", {180, 180, 180}));
  const Verdict verdict = verdict_of(run_with({comparison}));
  EXPECT_THAT(verdict.headline, HasSubstr("1.053"));
  EXPECT_THAT(verdict.details, ElementsAre(StartsWith("Loss: our kernels run at 0.947 times")));
}

TEST(Verdict, SaysWhatIsMissingAndWhatWasThrottled) {
  auto run = run_with({comparison_with({190, 190, 190})});
  run.info.complete = false;
  run.results.omitted = {"Counters were denied."};
  run.results.gemm[0].rows[1].throttled_samples = 15;
  run.results.gemm[0].clocks = {{1500, 690, "power limit"}};
  const Verdict verdict = verdict_of(run);
  EXPECT_THAT(verdict.alarms, ElementsAre(HasSubstr("did not finish")));
  EXPECT_THAT(verdict.limits, Contains("Counters were denied."));
  EXPECT_THAT(verdict.limits, Contains(HasSubstr("timing-only")));
  EXPECT_THAT(verdict.limits,
              Contains(HasSubstr("25% of the samples were taken with the clock held down (power limit)")));
}

TEST(Ranking, ALuckyScreeningTimeDoesNotOutrankAFinalist) {
  GemmComparison comparison = comparison_with({190, 190, 190});
  comparison.rows.push_back({.source = "lucky", .p50_us = 180, .speedup = 200.0 / 180});
  EXPECT_EQ(fastest(comparison, Role::ours)->source, "tiled");
}

TEST(Ranking, StabilityCountsTheRepeatsThatTheWinnerWon) {
  GemmComparison comparison = comparison_with({180, 195, 180});
  comparison.rows.push_back(finalist(Role::ours, "persistent", {190, 190, 190}));
  const Stability result = stability(comparison).value_or(Stability{});
  ASSERT_EQ(result.repeats, 3);
  EXPECT_EQ(result.kept, 2);
  EXPECT_EQ(result.runner_up->source, "persistent");
  EXPECT_EQ(margin(*result.winner, *result.runner_up).outcome(), Outcome::tie);
}

TEST(Ranking, AScriptsColumnIsDividedByItsOwnBaselineAndItsLastRunCounts) {
  const auto script = [](double speedup) {
    return GemmComparison{
        .problem = test::kCube,
        .method = "A script.",
        .rows = {{.role = Role::baseline, .source = "PyTorch", .p50_us = 300, .speedup = 1},
                 {.role = Role::peer, .source = "Triton", .p50_us = 300 / speedup, .speedup = speedup}}};
  };
  const std::vector<GemmComparison> comparisons{script(0.5), comparison_with({190, 190, 190}), script(0.75)};
  EXPECT_THAT(to_csv(summary_table(by_shape(comparisons))),
              HasSubstr("Triton,best on each shape,1,0.75,0.75,0.75\n"));
  EXPECT_THAT(headline(comparisons), HasSubstr("1.053"));
}

TEST(MhcTable, PutsPeersBesideOursAndTheFloor) {
  std::vector<Row> rows{mhc_row("warpwright", "project", 100), mhc_row("A", "project", 150),
                        mhc_row("B", "project", 10), mhc_row("warpwright", "sum", 100),
                        mhc_row("A", "sum", 900)};
  rows[2].check = Check::failed;
  EXPECT_THAT(to_csv(case_table(rows)), HasSubstr("project forward,100,50,50,150,failed,1.5\n"));
  auto run = run_with({});
  run.results.rows = rows;
  EXPECT_THAT(verdict_of(run).headline, StartsWith("Win: our kernels run at 1.500 times"));
}

TEST(RunReport, AnyOperationGetsATableAVerdictAComparisonAndACsv) {
  auto before = run_with({});
  before.results.rows = {test::cast_row(kOurSource, 10)};
  auto run = before;
  run.results.rows = {test::cast_row(kOurSource, 8), test::cast_row("A", 12)};
  const RunReport report(run, before);
  EXPECT_THAT(report.text({}), StartsWith("Win: our kernels run at 1.500 times"));
  EXPECT_THAT(report.text({}), testing::ContainsRegex("cast +16x64 to e4m3 +8.0 +2.0 +25% +12.0 +1.500×"));
  EXPECT_THAT(report.page().markdown(), HasSubstr("## Operations"));
  EXPECT_EQ(Json::parse(report.json({})).at("rows").at(1).at("p50_us"), 12);
  const test::TemporaryFolder folder;
  EXPECT_EQ(report.write(folder.path()).size(), 4);
  EXPECT_THAT(
      read_file(folder.path() / "rows.csv").value_or(""),
      StartsWith("operation,problem,source,variant,kernel,check,p50_us,spread,floor_us,reason,gb_per_s\n"
                 "cast,16x64 to e4m3,warpwright,,,passed,8,,2,,900\n"));
  EXPECT_THAT(read_file(folder.path() / "comparison.csv").value_or(""),
              HasSubstr("cast: 16x64 to e4m3,10,8,,,1.25,faster,\n"));
}

TEST(Comparison, ShowsChangesAndUnmatchedShapes) {
  const auto before = run_with({comparison_with({200, 200, 200}), comparison_with({200, 200, 200}, kWide)});
  const Changes result = compare_runs(run_with({comparison_with({160, 160, 160})}), before);
  EXPECT_THAT(result.headline, HasSubstr("+25.0%"));
  EXPECT_THAT(to_csv(result.table), HasSubstr("4096x4096x4096 nt bf16,200,160,1,1.25,1.25,faster,\n"));
  EXPECT_THAT(to_csv(result.table), HasSubstr("512x11008x4096 nt bf16,200,,1,,,not timed now,\n"));
  EXPECT_TRUE(result.warnings.empty());
}

TEST(Comparison, WarnsOfAnotherCardOrMethodButNotAnotherCommit) {
  const auto before = run_with({});
  auto now = before;
  now.info.machine.card = "NVIDIA H100";
  now.info.method = "Alone.";
  now.info.commit = "abc";
  const Changes result = compare_runs(now, before);
  EXPECT_THAT(result.warnings, ElementsAre(StartsWith("Card differs"), StartsWith("Method differs")));
  EXPECT_THAT(result.differences, ElementsAre(StartsWith("Commit differs")));
}

TEST(RunReport, NamesStayTextInEveryFile) {
  auto run = run_with({comparison_with({190, 190, 190})});
  run.info.suite = run.info.command = run.results.gemm[0].label = "=cmd|<b>";
  const test::TemporaryFolder folder;
  const auto files = RunReport(run).write(folder.path());
  ASSERT_EQ(files.size(), 3);
  const auto content = [&](const char* name) { return read_file(folder.path() / name).value_or(""); };
  EXPECT_THAT(content("report.html"), Not(HasSubstr("<b>")));
  EXPECT_THAT(content("report.md"), HasSubstr("| \\=cmd\\|&lt;b&gt; |"));
  EXPECT_THAT(content("gemm.csv"), HasSubstr(",'=cmd|<b>,"));
}

TEST(RunReport, AnEmptyRunAndAnUnknownCardStillGiveAPage) {
  EXPECT_THAT(RunReport(run_with({})).page().markdown(), HasSubstr("No verdict"));
  auto run = run_with({comparison_with({190, 190, 190})});
  run.info.machine.card = "Future GPU";
  EXPECT_THAT(RunReport(run).page().markdown(), HasSubstr("no datasheet for Future GPU"));
}

}  // namespace
}  // namespace warpwright
