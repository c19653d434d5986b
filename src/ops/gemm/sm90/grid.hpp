// How a config spreads a problem over the SMs. Needs no GPU.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "kernels/gemm/schedule.hpp"
#include "ops/gemm/sm90/config.hpp"

namespace warpwright::gemm {

// The widths of the runs of D's columns that no tile may straddle: B's parts, or the whole. Unused ones are
// 0.
std::array<std::int64_t, 3> column_runs(const GemmProblem& problem);

// How many experts get any row, if rows choose theirs at random. A plain product counts as one.
double busy_experts(const GemmProblem& problem);

// All of A's rows, or as many as the busiest experts are expected to get.
std::int64_t most_rows_of_a_matrix(const GemmProblem& problem);

// How many tiles of that height cover A's rows. Experts' loads are taken to be anything up to twice their
// mean.
std::int64_t tiles_along_m(const GemmProblem& problem, std::int64_t height);

struct Grid {
  std::int64_t tiles_m, tiles_n;  // of one matrix; with experts, what an uneven routing should come to
  std::int64_t patches_m, patches_n;
  std::int64_t patches;  // of the whole batch
  std::int64_t steps;    // under a grouped K, the mean
  std::int64_t workers;
  std::int64_t shared_patches;
};

// How many clusters of that many blocks run at once, at one block for each SM, on a card of the usual kind.
// A cluster lies within one group of SMs, and the groups differ between cards: a launch asks the driver.
int usual_cluster_capacity(int sms, int cluster);

Grid grid_of(const GemmConfig& config, const Geometry& geometry, const GemmProblem& problem, int capacity);

// For a config that fits, whose counts are then under 2^31.
Schedule schedule_of(const GemmConfig& config, const Grid& grid);

// The patches that take K one way before as many take it the other. All of them, unless the config
// alternates.
Divisor alternating_wave(GemmConfig config, const Geometry& geometry, const GemmProblem& problem,
                         int capacity);

// What the first wave reads of B first, up to the config's prefetch. Nothing where that is no simple box, so
// that each block must ask for its own.
std::optional<FirstRuns> first_runs(const GemmConfig& config, const Geometry& geometry,
                                    const GemmProblem& problem, const Grid& grid);

// Whether an expert's tile that is partly idle must take as long as a whole one. Its block would run ahead of
// those that share its operands, and with a long K the L2 no longer holds what it read when they follow.
bool keeps_pace(const GemmProblem& problem);

// The workspace holds the flags, then the partial sums.
std::size_t flag_bytes(const GemmConfig& config, const Geometry& geometry, const Grid& grid);
std::size_t workspace_bytes(const GemmConfig& config, const Geometry& geometry, const Grid& grid);

}  // namespace warpwright::gemm
