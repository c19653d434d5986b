// The constants of the Hopper model. The defaults are fitted to the sweep in tests/fixtures.
#pragma once

#include <array>
#include <utility>

namespace warpwright::hopper {

struct Constants {
  double idle_clock_mhz = 1980;  // of the SMs, when the tensor cores draw little power
  double tensor_duty = 0.86;     // the share of clocks in which the sustained rate keeps them busy
  double step_clocks = 80;       // one round of a stage's barriers
  double trip_us = 0.2;          // from a stage's release to its refill
  double multicast_us = 0.11;    // more, where another block must release it too

  // Bytes for each clock and SM.
  double ingress_rate = 96;  // into shared memory, multicast included
  double staged_store_rate = 15;
  double direct_store_rate = 7.5;
  double cluster_rate = 9.4;   // partial sums, to another block
  double workspace_rate = 25;  // partial sums, through the L2

  // One SM has only so many requests in flight.
  double sm_l2_gb_per_s = 230;
  double sm_hbm_gb_per_s = 66;
  double unaligned_cost = 0.8;  // more, for rows that straddle cache lines
  double page_bytes = 3.4;      // what HBM loses for each short run that it reads

  double launch_us = 1.58;         // from the previous kernel's end to the first full stage
  double shared_launch_us = 1.04;  // the same, for blocks that moved in beside the previous kernel's
  double doubling = 0.58;          // how surely two such blocks share an SM while another is idle
  double tile_gap_clocks = 1000;   // between the tiles of consumers that work together
  double cluster_us = 0.43;        // a cluster reduction's barriers
  double workspace_us = 1.43;      // a workspace reduction's flags
  double overlap = 3.3;            // the power of the norm that joins the main loop's terms
};

// clang-format off
constexpr std::array<std::pair<const char*, double Constants::*>, 21> kConstantNames{{
    {"idle_clock_mhz", &Constants::idle_clock_mhz}, {"tensor_duty", &Constants::tensor_duty},
    {"step_clocks", &Constants::step_clocks}, {"trip_us", &Constants::trip_us},
    {"multicast_us", &Constants::multicast_us}, {"ingress_rate", &Constants::ingress_rate},
    {"staged_store_rate", &Constants::staged_store_rate}, {"direct_store_rate", &Constants::direct_store_rate},
    {"cluster_rate", &Constants::cluster_rate}, {"workspace_rate", &Constants::workspace_rate},
    {"sm_l2_gb_per_s", &Constants::sm_l2_gb_per_s}, {"sm_hbm_gb_per_s", &Constants::sm_hbm_gb_per_s},
    {"unaligned_cost", &Constants::unaligned_cost}, {"page_bytes", &Constants::page_bytes},
    {"launch_us", &Constants::launch_us}, {"shared_launch_us", &Constants::shared_launch_us},
    {"doubling", &Constants::doubling}, {"tile_gap_clocks", &Constants::tile_gap_clocks},
    {"cluster_us", &Constants::cluster_us}, {"workspace_us", &Constants::workspace_us},
    {"overlap", &Constants::overlap}}};
// clang-format on

}  // namespace warpwright::hopper
