#include "model/hopper.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/problem.hpp"
#include "gemm/grid.hpp"

namespace warpwright::hopper {
namespace {

using gemm::Store;

constexpr double kFlopPerClock = 4096;  // on one SM
constexpr double kSmemBytesPerClock = 128;
constexpr double kStartUs = 4;  // too short a kernel does not reach the power limit

// What holds for every config of one task.
struct Setting {
  Setting(const gemm::Task& for_task, const Ceilings& card)
      : task(for_task),
        ceilings(card),
        operands(gemm::operands_of(task.problem)),
        bytes(least_bytes(task.problem)) {
    const Constants& c = ceilings.constants;
    const double flop_per_clock = kFlopPerClock * task.device.sm_count;
    const double limited_mhz = ceilings.sustained_tflops * 1e6 / flop_per_clock / c.tensor_duty;
    const double tensor_us = flops(task.problem) / flop_per_clock / limited_mhz;
    const double busy = tensor_us / (std::max(tensor_us, bytes / ceilings.hbm_gb_per_s / 1e3) + kStartUs);
    mhz = std::lerp(c.light_clock_mhz, limited_mhz, busy * busy);
  }

  const gemm::Task& task;
  const Ceilings& ceilings;
  gemm::Operands operands;
  double bytes;
  double mhz;  // what the power limit leaves
};

class Estimator {
 public:
  Estimator(const gemm::GemmConfig& config, const Setting& setting)
      : setting_(setting),
        problem_(setting.task.problem),
        c_(setting.ceilings.constants),
        t_(config.tiling),
        g_(gemm::geometry_of({t_, setting.operands})),
        capacity_(std::max(1, gemm::usual_cluster_capacity(setting.task.usable_sms(), g_.cluster))),
        grid_(gemm::grid_of(config, g_, problem_, capacity_)),
        band_rows_(static_cast<double>(std::min<i64>(config.group_m, grid_.patches_m))),
        workers_(static_cast<double>(grid_.workers)),
        residents_(g_.blocks_per_sm == 2 && grid_.workers > capacity_ ? 2 : 1) {}

  Prediction run() {
    const auto patches = static_cast<double>(grid_.patches);
    p_.waves = grid_.shared_patches > 0 ? patches / workers_ * std::ceil(workers_ / capacity_)
                                        : std::ceil(patches / capacity_);
    const double main_us = main_loop();
    p_.prologue_us = g_.blocks_per_sm == 2 ? c_.shared_launch_us : c_.launch_us;
    reduction();
    epilogue();
    p_.time_us = p_.prologue_us + main_us + p_.reduction_us + p_.epilogue_us;
    return p_;
  }

 private:
  double main_loop() {
    const double sms = setting_.task.usable_sms();
    const double steps = p_.waves * static_cast<double>(ceil_div<i64>(grid_.steps, t_.cluster_k));
    const double blocks = workers_ * g_.cluster;
    const bool may_double = g_.blocks_per_sm == 2 && residents_ == 1 && blocks > sms / 2;
    const double busiest_steps = steps * (1 + (may_double ? c_.doubling * blocks / sms : 0));

    const double mmas = g_.blocks * g_.sharers * t_.depth / 16.0;
    p_.tensor_us = busiest_steps * mmas * t_.cols / 2 / setting_.mhz;
    p_.fill = flops(problem_) / (steps * mmas * t_.cols / 2 * kFlopPerClock * sms);
    const double smem_clocks =
        std::max(mmas * (2048 + 32 * t_.cols) / kSmemBytesPerClock, g_.stage_bytes / c_.ingress_rate);
    p_.smem_us = busiest_steps * smem_clocks / setting_.mhz;
    p_.l2_us = l2(busiest_steps);
    const double trip_us = c_.trip_us + (g_.multicast > 1 ? c_.multicast_us : 0);
    p_.latency_us = steps / residents_ * std::max(trip_us / (t_.stages - 1.5), c_.step_clocks / setting_.mhz);
    p_.hbm_us = hbm();

    const std::array<std::pair<double, std::string_view>, 5> terms{{{p_.tensor_us, "tensor"},
                                                                    {p_.smem_us, "shared memory"},
                                                                    {p_.l2_us, "L2"},
                                                                    {p_.latency_us, "latency"},
                                                                    {p_.hbm_us, "HBM"}}};
    p_.bound = std::ranges::max(terms).second;
    double sum = 0;
    for (const auto& [time_us, name] : terms) sum += std::pow(time_us, c_.overlap);
    return std::pow(sum, 1 / c_.overlap);
  }

  [[nodiscard]] double l2(double busiest_steps) const {
    const auto straddling = [&](bool major_mn, int extent) {
      return major_mn && extent % 64 != 0 ? 1 + c_.unaligned_cost : 1;
    };
    const double real_rows = std::min(1.0, static_cast<double>(problem_.m) / g_.tile_m);
    const double a_bytes =
        g_.a_bytes * real_rows / t_.cluster_n * straddling(setting_.operands.a_major_m, g_.tile_m);
    const double b_bytes =
        1.0 * g_.b_bytes / t_.cluster_m * straddling(setting_.operands.b_major_n, g_.tile_n);
    // Neighbouring SMs that ask for one line at about the same time share one read of the L2.
    const auto unshared = [&](double readers) { return 1 / (1 + (readers - 1) / c_.l2_groups); };
    const double a_readers = std::min(static_cast<double>(grid_.patches_n), workers_ / band_rows_);
    const double all_bytes = static_cast<double>(grid_.patches * grid_.steps) * g_.multicast *
                             (a_bytes * unshared(a_readers) + b_bytes * unshared(band_rows_));
    // One SM has only so many requests in flight. B comes from HBM, and the rows of a band that follow close
    // behind the first wait for it too.
    const double cold_bytes =
        b_bytes / (1 + (band_rows_ - 1) * c_.band_hits) + (a_bytes + b_bytes) * adrift();
    const double step_ns = cold_bytes / c_.sm_hbm_gb_per_s + (a_bytes + b_bytes) / c_.sm_l2_gb_per_s;
    return std::max(all_bytes / setting_.ceilings.l2_gb_per_s, busiest_steps * step_ns) / 1e3;
  }

  // The share of loads that miss because stream-K's workers are at different places in K.
  [[nodiscard]] double adrift() const {
    if (grid_.shared_patches == 0 || grid_.workers % grid_.shared_patches == 0) return 0;
    const double stays =
        std::min(1.0, static_cast<double>(setting_.task.device.l2_bytes) / 2 / setting_.bytes);
    return c_.adrift_misses * (1 - stays) * static_cast<double>(grid_.shared_patches) /
           static_cast<double>(grid_.patches);
  }

  [[nodiscard]] double hbm() const {
    const double b_bytes = 2.0 * static_cast<double>(problem_.n * problem_.k);
    const bool b_stays =
        b_bytes <= static_cast<double>(setting_.task.device.l2_bytes) / 2;  // each half has a copy
    const double rereads = b_stays ? 0 : std::ceil(static_cast<double>(grid_.patches_m) / band_rows_) - 1;
    const double bytes = setting_.bytes + static_cast<double>(problem_.batch) * b_bytes * rereads;
    return bytes * (1 + c_.page_bytes / (2 * t_.depth)) / setting_.ceilings.hbm_gb_per_s / 1e3;
  }

  void reduction() {
    const double sum_bytes = 4.0 * g_.sums * g_.sharers * gemm::kWarpgroup;
    if (t_.cluster_k > 1) {
      p_.reduction_us =
          c_.cluster_us + sum_bytes * (t_.cluster_k - 1) / t_.cluster_k / c_.cluster_rate / setting_.mhz;
    } else if (grid_.shared_patches > 0) {
      const double shares = std::ceil(workers_ / static_cast<double>(grid_.shared_patches));
      p_.reduction_us = c_.workspace_us + sum_bytes * shares / c_.workspace_rate / setting_.mhz;
    }
  }

  void epilogue() {
    const double bytes = static_cast<double>(std::min<i64>(g_.tile_m, problem_.m)) * g_.out_n *
                         size_bytes(setting_.operands.output) / t_.cluster_k;
    const double store_clocks =
        bytes / (t_.store == Store::direct ? c_.direct_store_rate : c_.staged_store_rate);
    const double exposed = 1 - (t_.store == Store::direct ? 0 : 1.0 * g_.held_chunks / g_.chunks);
    const double between_clocks =
        t_.pingpong ? 0 : (exposed * store_clocks + c_.tile_gap_clocks) / residents_;
    p_.epilogue_us = (store_clocks + std::max(0.0, p_.waves - 1) * between_clocks) / setting_.mhz;
  }

  const Setting& setting_;
  const GemmProblem& problem_;
  const Constants& c_;
  const gemm::Tiling& t_;
  gemm::Geometry g_;
  int capacity_;
  gemm::Grid grid_;
  double band_rows_;
  double workers_;
  int residents_;  // blocks that share an SM by design
  Prediction p_;
};

}  // namespace

Prediction predict(const gemm::GemmConfig& config, const gemm::Task& task, const Ceilings& ceilings) {
  return Estimator(config, Setting(task, ceilings)).run();
}

std::vector<Ranked> rank(const std::vector<gemm::GemmConfig>& configs, const gemm::Task& task,
                         const Ceilings& ceilings) {
  const Setting setting(task, ceilings);
  std::vector<Prediction> predictions;
  std::vector<std::pair<double, std::size_t>> order;
  predictions.reserve(configs.size());
  order.reserve(configs.size());
  for (const gemm::GemmConfig& config : configs) {
    order.emplace_back(predictions.emplace_back(Estimator(config, setting).run()).time_us, order.size());
  }
  std::ranges::sort(order);
  std::vector<Ranked> ranked;
  ranked.reserve(configs.size());
  for (const auto& [time_us, index] : order) ranked.push_back({configs[index], predictions[index]});
  return ranked;
}

}  // namespace warpwright::hopper
