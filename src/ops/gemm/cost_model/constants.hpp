// The constants of the Hopper cost model. The defaults are fitted to tests/fixtures/sweep-fitted.jsonl, and
// then those of 8-bit and grouped products to sweep-scaled-fitted.jsonl, and those of narrow weights to
// sweep-widened-fitted.jsonl.
#pragma once

#include <array>
#include <cstddef>
#include <utility>

namespace warpwright::cost_model {

struct Constants {
  double light_clock_mhz = 1590;  // of the SMs, while memory is the bound
  double tensor_duty = 0.949;     // the share of clocks in which the sustained rate keeps them busy
  double step_clocks = 71.1;      // one round of a stage's barriers
  double trip_us = 0.542;         // from a stage's release to its refill
  double multicast_us = 0.353;    // more, where another block must release it too

  // Bytes for each clock and SM.
  double ingress_rate = 98.2;  // into shared memory, multicast included
  double staged_store_rate = 28.4;
  double direct_store_rate = 13.3;
  double cluster_rate = 11.8;    // partial sums, to another block
  double workspace_rate = 52.6;  // partial sums, through the L2

  double sm_hbm_gb_per_s = 62.5;  // the most that one SM draws
  double sm_l2_gb_per_s = 348;    // and the same from the L2
  double band_hits = 0.232;       // what each further row of a band saves of the wait for B
  double l2_groups = 10.2;        // of SMs, within which requests are shared
  double unaligned_cost = 0.728;  // more, for rows that straddle cache lines
  double adrift_misses = 0.528;   // the share of stream-K's loads that go to HBM
  double page_bytes = 3.69;       // what HBM loses for each short run that it reads

  double launch_us = 1.57;         // from the previous kernel's end to the first full stage
  double shared_launch_us = 1.65;  // the same, for blocks that moved in beside the previous kernel's
  double doubling = 0.344;         // how surely two such blocks share an SM while another is idle
  double tile_gap_clocks = 611;    // between the tiles of consumers that work together
  double cluster_us = 0.137;       // a cluster reduction's barriers
  double workspace_us = 1.54;      // a workspace reduction's flags
  double overlap = 5.07;           // the power of the norm that joins the main loop's terms

  // Under the power limit, an instruction's time as a multiple of a 16-bit one's.
  double int8_cost = 0.969;
  double fp8_cost = 1.07;
  double promotion_cost = 0.0355;  // more, for each addition or multiplication of a promoted accumulator
  double split_cost = 0.0418;      // more, for instructions of half the width
  double unit_clocks = 109;        // a consumer's round for one promoted product
  double sum_clocks = 1.72;        // and more, for each such operation of a thread
  double idle_saving = 0.507;      // of the time of a consumer whose rows lie past its expert's
  double table_us = 0.722;         // reading the experts' totals, before the first load

  // For each fragment of narrow weights, where they and not the tensor cores set the pace.
  double packed_clocks = 16.6;
  double fp8_clocks = 36.5;
  double column_clocks = 0.332;      // more, for each column of the tile
  double lone_clocks = 19.6;         // more, over the square of the consumers on an SM
  double widening_start_us = 0.602;  // the first and last batches, which nothing overlaps
  double fp8_page_bytes = 18.1;      // `page_bytes`, for FP8 that is widened
  double handover_us = 1.16;         // stream-K's pause for another block's sums, in which nothing is widened

  // What a sustained load makes of the time: the first, and the next three for each byte a clock.
  double tensor_power = 0.91;
  double ingress_power = 0.00164;  // into shared memory
  double l2_power = 0.00056;       // out of the L2
  double row_power = 0.0008;       // of the tensor cores' reads of a tile's rows
  double idle_boost = 0.4;         // and the power of the share of clocks in which they work
};

constexpr std::size_t kDenseConstants = 24;  // the first so many describe 16-bit products without experts
constexpr std::size_t kUnwidenedConstants = 32;

constexpr std::array<std::pair<const char*, double Constants::*>, 44> kConstantNames{{
    {"light_clock_mhz", &Constants::light_clock_mhz},
    {"tensor_duty", &Constants::tensor_duty},
    {"step_clocks", &Constants::step_clocks},
    {"trip_us", &Constants::trip_us},
    {"multicast_us", &Constants::multicast_us},
    {"ingress_rate", &Constants::ingress_rate},
    {"staged_store_rate", &Constants::staged_store_rate},
    {"direct_store_rate", &Constants::direct_store_rate},
    {"cluster_rate", &Constants::cluster_rate},
    {"workspace_rate", &Constants::workspace_rate},
    {"sm_hbm_gb_per_s", &Constants::sm_hbm_gb_per_s},
    {"sm_l2_gb_per_s", &Constants::sm_l2_gb_per_s},
    {"band_hits", &Constants::band_hits},
    {"l2_groups", &Constants::l2_groups},
    {"unaligned_cost", &Constants::unaligned_cost},
    {"adrift_misses", &Constants::adrift_misses},
    {"page_bytes", &Constants::page_bytes},
    {"launch_us", &Constants::launch_us},
    {"shared_launch_us", &Constants::shared_launch_us},
    {"doubling", &Constants::doubling},
    {"tile_gap_clocks", &Constants::tile_gap_clocks},
    {"cluster_us", &Constants::cluster_us},
    {"workspace_us", &Constants::workspace_us},
    {"overlap", &Constants::overlap},
    {"int8_cost", &Constants::int8_cost},
    {"fp8_cost", &Constants::fp8_cost},
    {"promotion_cost", &Constants::promotion_cost},
    {"split_cost", &Constants::split_cost},
    {"unit_clocks", &Constants::unit_clocks},
    {"sum_clocks", &Constants::sum_clocks},
    {"idle_saving", &Constants::idle_saving},
    {"table_us", &Constants::table_us},
    {"packed_clocks", &Constants::packed_clocks},
    {"fp8_clocks", &Constants::fp8_clocks},
    {"column_clocks", &Constants::column_clocks},
    {"lone_clocks", &Constants::lone_clocks},
    {"widening_start_us", &Constants::widening_start_us},
    {"fp8_page_bytes", &Constants::fp8_page_bytes},
    {"handover_us", &Constants::handover_us},
    {"tensor_power", &Constants::tensor_power},
    {"ingress_power", &Constants::ingress_power},
    {"l2_power", &Constants::l2_power},
    {"row_power", &Constants::row_power},
    {"idle_boost", &Constants::idle_boost},
}};

}  // namespace warpwright::cost_model
