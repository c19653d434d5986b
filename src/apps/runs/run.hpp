// What a benchmark run records. docs/benchmarks.md gives the same fields as JSON.
#pragma once

#include <cstdint>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "base/json.hpp"
#include "measure/machine.hpp"
#include "warpwright/problem.hpp"

namespace warpwright {

using measure::ClockSample;
using measure::Machine;

struct RunInfo {
  std::string id;
  std::string suite;    // a suite's name, or the sources
  std::string started;  // ISO 8601, UTC
  std::string command;
  std::string commit;
  std::string timer;   // "graph", "kernel" or "sync"
  std::string method;  // in words; runs whose words differ are not comparable
  Machine machine;
  int planned = 0;        // shapes
  bool complete = false;  // false until the last shape is done, so an interrupted run shows
};

enum class Check : std::uint8_t {
  passed,
  failed,   // ran, and gave a wrong result or an error
  skipped,  // does not fit the problem, so never ran
};

enum class Role : std::uint8_t {
  baseline,  // what the other rows of its comparison are divided by
  vendor,    // another algorithm of the vendor's
  ours,
  peer,  // another library's
};

inline constexpr const char* kOurSource = "warpwright";

// One implementation on one problem. In a GemmComparison, the comparison holds the operation and the problem.
struct Row {
  std::string operation;  // an operation's name, or "fp8" for a linear layer that starts from bf16
  Json problem;           // its description; in the mhc and fp8 suites, an object of sizes and formats
  Role role = Role::ours;
  std::string source = kOurSource;  // the report's column: a library, or a schedule such as "tiled"
  std::string variant;              // within the source: "group_m 8", "2 waves"; may be empty
  std::string kernel;
  Check check = Check::passed;
  std::string reason;  // unless it passed
  std::optional<double> p50_us;
  std::optional<double> spread;          // interquartile range over the median
  std::optional<double> floor_us;        // the least time that the card allows
  std::map<std::string, double> extras;  // figures that only its suite has

  // Only in a comparison, as is the role.
  std::optional<double> tflops;
  std::optional<double> speedup;  // the baseline's time over this one's
  int samples = 0;
  int throttled_samples = 0;
  std::vector<double> repeats_us;  // the median of each repeat; empty unless it was a finalist
  // For one call, when it runs alone for long. Only the baseline and our winner have these.
  std::optional<double> sustained_us;
  std::optional<double> joules;

  [[nodiscard]] std::optional<double> extra(const std::string& name) const {
    return extras.contains(name) ? std::optional(extras.at(name)) : std::nullopt;
  }
};

// Candidates for one problem that were timed in turns. Times from different comparisons are never divided.
struct GemmComparison {
  GemmProblem problem;
  std::string label;   // from the user's source; may be empty
  std::string method;  // empty for the run's own; a script that adds a comparison states its own
  std::vector<Row> rows;
  std::vector<ClockSample> clocks;
};

// Nsight Compute's counters for one kernel. It holds no time, so none can mix with the clean ones.
struct Profile {
  GemmProblem problem;
  std::string schedule;
  std::string kernel;
  std::optional<double> tensor_percent;
  std::optional<double> dram_percent;
  std::optional<double> l2_percent;
  std::optional<double> occupancy_percent;
  std::map<std::string, double> stall_percent;  // shares of all stalled cycles, by reason
};

// What one file of a run folder holds.
struct Results {
  std::vector<GemmComparison> gemm;
  std::vector<Profile> profiles;
  std::vector<Row> rows;
  std::vector<std::string> omitted;             // what was asked for and not measured, each with its reason
  std::map<std::string, std::string> versions;  // of the libraries that a script used
};

struct Run {
  RunInfo info;
  Results results;            // all its files together
  bool lost_results = false;  // a file of them is damaged or missing

  [[nodiscard]] bool is_whole() const { return info.complete && !lost_results; }
};

}  // namespace warpwright
