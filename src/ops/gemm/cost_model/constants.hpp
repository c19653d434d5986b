// The constants of the Hopper cost model, fitted to the sweeps in tests/fixtures. The defaults are an H200's.
#pragma once

#include <array>
#include <span>
#include <utility>

namespace warpwright::cost_model {

struct Constants {
  double light_clock_mhz = 1500;  // of the SMs, while memory is the bound
  double tensor_duty = 0.978;     // the share of clocks in which the sustained rate keeps them busy
  double step_clocks = 71.1;      // one round of a stage's barriers
  double trip_us = 0.889;         // from a stage's release to its refill
  double multicast_us = 0.361;    // more, where another block must release it too

  // Bytes for each clock and SM.
  double ingress_rate = 121;  // into shared memory, multicast included
  double staged_store_rate = 41.3;
  double direct_store_rate = 18.1;
  double cluster_rate = 10.6;    // partial sums, to another block
  double workspace_rate = 25.9;  // partial sums, through the L2

  double sm_hbm_gb_per_s = 67;    // the most that one SM draws
  double sm_l2_gb_per_s = 230;    // and the same from the L2
  double band_hits = 0.215;       // what each further row of a band saves of the wait for B
  double pair_cost = 2.71;        // on A's bytes where two blocks share them, as neighbours would anyway
  double l2_groups = 12.2;        // of SMs, within which requests are shared
  double unaligned_cost = 0.939;  // more, for rows that straddle cache lines
  double adrift_misses = 0.454;   // the share of stream-K's loads that go to HBM
  double page_bytes = 2.82;       // what HBM loses for each short run that it reads

  double launch_us = 1.49;           // from the previous kernel's end to the first full stage
  double shared_launch_us = 1.21;    // the same, for blocks that moved in beside the previous kernel's
  double cluster_start_us = 0.0841;  // more, where blocks share loads and so wait for each other
  double doubling = 0.34;            // how surely two such blocks share an SM while another is idle
  double tile_gap_clocks = 1040;     // between the tiles of consumers that work together
  double stagger_saving = 0.215;     // of their stores' time, as they finish a tile in turn
  double cluster_us = 0.0935;        // a cluster reduction's barriers
  double workspace_us = 1.44;        // a workspace reduction's flags
  double overlap = 6.12;             // the power of the norm that joins the main loop's terms

  // Under the power limit, an instruction's time as a multiple of a 16-bit one's.
  double int8_cost = 0.932;
  double fp8_cost = 0.957;
  double promotion_cost = 0.0341;  // more, for each addition or multiplication of a promoted accumulator
  double split_cost = 0.03;        // more, for instructions of half the width
  double unit_clocks = 80.1;       // a consumer's round for one promoted product
  double sum_clocks = 2.04;        // and more, for each such operation of a thread
  double idle_saving = 0.272;      // of the time of a consumer whose rows lie past its expert's
  double table_us = 0.536;         // reading the experts' totals, before the first load
  double apart_gb_per_s = 80.4;    // what an SM draws from the L2 when no neighbour shares its requests

  // For each fragment of narrow weights, where they and not the tensor cores set the pace.
  double packed_clocks = 15.7;
  double fp8_clocks = 31.8;
  double column_clocks = 0.337;      // more, for each column of the tile
  double lone_clocks = 19.9;         // more, over the square of the consumers on an SM
  double widening_start_us = 0.614;  // the first and last batches, which nothing overlaps
  double fp8_page_bytes = 27;        // `page_bytes`, for FP8 that is widened
  double handover_us = 1.1;          // stream-K's pause for another block's sums, in which nothing is widened

  // What a sustained load makes of the time: the first, and the next three for each byte a clock.
  double tensor_power = 0.875;
  double ingress_power = 0.0012;  // into shared memory
  double l2_power = 0.00109;      // out of the L2
  double row_power = 0.000423;    // of the tensor cores' reads of a tile's rows
  double idle_boost = 0.387;      // and the power of the share of clocks in which they work
};

// An H100's slower memory moves those of 16-bit products.
constexpr Constants kH100Constants{.light_clock_mhz = 1530,
                                   .tensor_duty = 0.949,
                                   .trip_us = 0.916,
                                   .multicast_us = 0.364,
                                   .ingress_rate = 103,
                                   .staged_store_rate = 39.2,
                                   .direct_store_rate = 17.8,
                                   .cluster_rate = 9.64,
                                   .workspace_rate = 31.1,
                                   .sm_hbm_gb_per_s = 56.4,
                                   .sm_l2_gb_per_s = 217,
                                   .band_hits = 0.187,
                                   .pair_cost = 2.97,
                                   .l2_groups = 16,
                                   .unaligned_cost = 0.67,
                                   .adrift_misses = 0.514,
                                   .page_bytes = 2.65,
                                   .launch_us = 1.05,
                                   .shared_launch_us = 1.18,
                                   .cluster_start_us = 0.0987,
                                   .doubling = 0.332,
                                   .tile_gap_clocks = 1260,
                                   .stagger_saving = 0.196,
                                   .cluster_us = 0.0799,
                                   .workspace_us = 1.56,
                                   .overlap = 5.68};

using NamedConstant = std::pair<const char*, double Constants::*>;

inline constexpr auto kConstantNames = std::to_array<NamedConstant>({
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
    {"pair_cost", &Constants::pair_cost},
    {"l2_groups", &Constants::l2_groups},
    {"unaligned_cost", &Constants::unaligned_cost},
    {"adrift_misses", &Constants::adrift_misses},
    {"page_bytes", &Constants::page_bytes},
    {"launch_us", &Constants::launch_us},
    {"shared_launch_us", &Constants::shared_launch_us},
    {"cluster_start_us", &Constants::cluster_start_us},
    {"doubling", &Constants::doubling},
    {"tile_gap_clocks", &Constants::tile_gap_clocks},
    {"stagger_saving", &Constants::stagger_saving},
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
    {"apart_gb_per_s", &Constants::apart_gb_per_s},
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
});

// Each is fitted to its own kind of product, in this order. Only the first differs between cards.
using ConstantGroup = std::span<const NamedConstant>;
constexpr ConstantGroup kDenseConstants = std::span(kConstantNames).first(kConstantNames.size() - 21);
constexpr ConstantGroup kScaledConstants = std::span(kConstantNames).last(21).first(9);
constexpr ConstantGroup kWidenedConstants = std::span(kConstantNames).last(12).first(7);
constexpr ConstantGroup kSustainedConstants = std::span(kConstantNames).last(5);

}  // namespace warpwright::cost_model
