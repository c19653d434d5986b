// Who computes what, as properties over random grids.
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <algorithm>
#include <map>
#include <set>

#include "ops/gemm/kinds.hpp"
#include "ops/gemm/sm90/grid.hpp"

namespace warpwright::gemm {
namespace {

int pick(int least, int most) { return *rc::gen::resize(100, rc::gen::inRange(least, most + 1)); }

TEST(Divisor, AgreesWithDivision) {
  EXPECT_TRUE(rc::check([] {
    const int divisor = pick(1, 1 << pick(0, 30));
    for (const int dividend :
         {pick(0, 0x7FFFFFFE), 0x7FFFFFFF, divisor - 1, divisor, 0x7FFFFFFF / divisor * divisor - 1}) {
      RC_ASSERT(Divisor(divisor).quotient(dividend) == dividend / divisor);
    }
  }));
}

TEST(FirstRuns, LieInsideBsRowsAndNeverRepeat) {
  int prefetching = 0;
  EXPECT_TRUE(rc::check([&] {
    const Task task{{.m = pick(1, 3000),
                     .n = i64{8} * pick(1, 2000),
                     .k = i64{8} * pick(64, 2000),
                     .layout = pick(0, 1) == 0 ? Layout::nt : Layout::nn,
                     .b = {.row = 16384}},
                    test::h200()};
    GemmConfig config = (*rc::gen::elementOf(test::kinds())).for_problem(task.problem);
    config.prefetch_kib = pick(0, 8192);
    RC_PRE(fits(config, task));
    const Geometry geometry = geometry_of({config.tiling, operands_of(task.problem)});
    const Grid grid = grid_of(config, geometry, task.problem, 132 / geometry.cluster);
    const FirstRuns runs = first_runs(config, geometry, task.problem, grid).value_or(FirstRuns{});
    RC_ASSERT(runs.count * FirstRuns::kRunBytes <= 1024U * config.prefetch_kib);
    const Storage b = storage_b(task.problem);
    std::set<i64> offsets;
    for (u32 run = 0; run < runs.count; ++run) offsets.insert(runs.offset(static_cast<int>(run)));
    RC_ASSERT(offsets.size() == runs.count);
    RC_ASSERT(std::ranges::all_of(offsets, [&](i64 offset) {
      return offset / 2 / b.row_stride < b.rows &&
             (offset / 2 % b.row_stride) + FirstRuns::kRunBytes / 2 <= b.columns;
    }));
    prefetching += static_cast<int>(runs.count > 0);
  }));
  EXPECT_GT(prefetching, 30);
}

TEST(PatchOrder, VisitsEveryTileExactlyOnce) {
  EXPECT_TRUE(rc::check([] {
    const int batch = pick(1, 3);
    const int down = pick(1, 40);
    const int across = pick(1, 40);
    const PatchOrder order(down, across, pick(1, 50));
    std::vector<int> visits(static_cast<std::size_t>(batch) * down * across);
    for (int index = 0; index < std::ssize(visits); ++index) {
      const Patch patch = order.at(index);
      RC_ASSERT(patch.m >= 0 && patch.m < down && patch.n >= 0 && patch.n < across);
      ++visits.at((patch.batch * down + patch.m) * across + patch.n);
    }
    RC_ASSERT(std::ranges::count(visits, 1) == std::ssize(visits));
  }));
}

struct RandomSplit {
  RandomSplit() {
    const GemmProblem problem{
        .m = pick(1, 1500), .n = pick(1, 3000), .k = pick(1, 3000), .batch = pick(1, 2)};
    const int shares = pick(1, std::min(8, static_cast<int>(ceil_div<i64>(problem.k, 64))));
    const int scheme = pick(0, 3);
    config.waves = scheme == 1 ? 0 : pick(0, 4);
    config.tiling.cluster_k = scheme == 1 ? shares : 1;
    config.tiling.stream_k = scheme >= 2;
    config.split_k = scheme == 3 ? shares : 1;
    grid = grid_of(config, geometry_of({config.tiling, {}}), problem, pick(1, 132));
    schedule = schedule_of(config, grid);
  }

  template <class Visit>
  void for_each_piece(Visit visit) const {
    for (int worker = 0; worker < schedule.workers; ++worker) {
      for (int rank = 0; rank < config.tiling.cluster_k; ++rank) {
        PieceWalk walk(schedule, worker, config.tiling.stream_k, rank, config.tiling.cluster_k);
        for (Piece piece{}; walk.next(piece);) visit(worker, piece);
      }
    }
  }

  GemmConfig config;
  Grid grid{};
  Schedule schedule;
};

TEST(Schedule, EverySplitCoversEachStepOfEachTileExactlyOnce) {
  EXPECT_TRUE(rc::check([] {
    const RandomSplit split;
    std::vector<int> visits(split.grid.patches * split.grid.steps);
    split.for_each_piece([&](int, const Piece& piece) {
      RC_ASSERT(piece.first_step < piece.end_step && piece.end_step <= split.grid.steps);
      for (int step = piece.first_step; step < piece.end_step; ++step)
        ++visits.at(piece.patch * split.grid.steps + step);
    });
    RC_ASSERT(std::ranges::count(visits, 1) == std::ssize(visits));
  }));
}

TEST(Schedule, AFinisherWaitsForExactlyThoseWhoHandOverItsTile) {
  EXPECT_TRUE(rc::check([] {
    const RandomSplit split;
    RC_PRE(split.config.tiling.stream_k);
    std::map<int, int> handed;  // worker to patch: each has one slot
    std::map<int, int> awaited;
    split.for_each_piece([&](int worker, const Piece& piece) {
      if (piece.first_step > 0) {
        RC_ASSERT(handed.emplace(worker, piece.patch).second);
      } else if (piece.end_step < split.schedule.steps) {
        for (int i = 1; i <= contributors(split.schedule, worker, piece); ++i) {
          RC_ASSERT(awaited.emplace(worker + i, piece.patch).second);
        }
      }
    });
    RC_ASSERT(handed == awaited);
  }));
}

}  // namespace
}  // namespace warpwright::gemm
