// Compiles, checks and times the candidates of any operation.
#pragma once

#include <limits>
#include <mutex>
#include <stdexcept>

#include "measure/graph_timer.hpp"

namespace warpwright::measure {

constexpr Effort kScreening{.graph_us = 250, .rounds = 4, .warm_up_us = 60e3};
// Turns so long that each candidate runs at the clock that its own power leaves.
constexpr Effort kSustained{.graph_us = 150e3, .rounds = 2, .warm_up_us = 0};

struct Result {
  std::string name;
  std::string failure;           // empty if it passed its check
  std::optional<Timing> timing;  // the latest
};

class NoCandidate : public std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Candidates are numbered in the order in which they were added.
using Numbers = std::vector<std::size_t>;

class Comparison {
 public:
  Comparison(Testbed& testbed, Stream stream) : testbed_(testbed), stream_(stream) {}

  // Runs each on the reset testbed and verifies it. Gives those that passed. A kernel that faults spoils the
  // whole context, so that is thrown.
  Numbers add(const std::vector<Candidate>& candidates);

  // Adds one of thousands, and times it alone and roughly, in a few milliseconds.
  const Result& screen(const Candidate& candidate);

  // Times candidates that passed against each other, with fewer rounds where calls are long.
  void time(const Numbers& group, const Effort& effort = {});

  // Of those that have been timed: see measure::leaders.
  [[nodiscard]] Numbers leaders(const Numbers& group, std::size_t most,
                                double band = std::numeric_limits<double>::infinity()) const;

  // Of a group that was timed together, the earliest that ties with the fastest.
  [[nodiscard]] std::size_t winner(const Numbers& group) const;

  [[nodiscard]] std::vector<Call> calls(const Numbers& group) const;
  [[nodiscard]] const Timing& timing(std::size_t number) const { return results_.at(number).timing.value(); }
  [[nodiscard]] const std::vector<Result>& results() const { return results_; }

 private:
  // Gives the time of the checked call, or nothing if it failed.
  std::optional<double> check(const Candidate& candidate, bool warm_up);

  Testbed& testbed_;
  Stream stream_;
  std::vector<Result> results_;
  std::vector<Call> calls_;
  double fastest_screened_us_ = std::numeric_limits<double>::infinity();
};

// Held during a search, since two at once would time each other.
std::mutex& gpu_mutex();

}  // namespace warpwright::measure
