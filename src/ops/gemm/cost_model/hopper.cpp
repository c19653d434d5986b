#include "ops/gemm/cost_model/hopper.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <tuple>

#include "ops/gemm/problem.hpp"
#include "ops/gemm/sm90/grid.hpp"

namespace warpwright::cost_model {
namespace {

using gemm::StoreMode;

constexpr double kFlopPerClock = 4096;  // on one SM, in 16 bits
constexpr double kSmemBytesPerClock = 128;
constexpr double kGatesPerClock = 8;   // an exponential and a reciprocal each, of which an SM does 16
constexpr double kLookupClocks = 400;  // an estimate, for a search of the experts' table and a division
constexpr double kStartUs = 4;         // too short a kernel does not reach the power limit

// Rows that choose at random leave more experts idle than the least that least_bytes allows for.
double expected_bytes(const GemmProblem& problem) {
  if (problem.experts == 0) return least_bytes(problem);
  const double idle = static_cast<double>(std::min(problem.experts, problem.m)) - gemm::busy_experts(problem);
  return least_bytes(problem) - idle * b_matrix_bytes(problem);
}

class Estimator {
 public:
  Estimator(const gemm::GemmConfig& config, const Model& model)
      : model_(model),
        problem_(model.task.problem),
        c_(model.peaks.constants),
        t_(config.tiling),
        g_(gemm::geometry_of({t_, model.operands})),
        capacity_(std::max(1, gemm::usual_cluster_capacity(model.task.usable_sms(), g_.cluster))),
        grid_(gemm::grid_of(config, g_, problem_, capacity_)),
        matrices_(gemm::busy_experts(problem_)),
        band_rows_(std::clamp<double>(static_cast<double>(grid_.patches_m) / matrices_, 1, config.group_m)),
        real_rows_(
            std::min<double>(g_.tile_m, static_cast<double>(problem_.m) /
                                            (problem_.experts > 0 ? static_cast<double>(grid_.tiles_m) : 1))),
        workers_(static_cast<double>(problem_.experts > 0 ? std::min(grid_.workers, grid_.patches)
                                                          : grid_.workers)),
        residents_(g_.blocks_per_sm == 2 && grid_.workers > capacity_ ? 2 : 1) {}

  Prediction run() {
    const auto patches = static_cast<double>(grid_.patches);
    p_.waves = grid_.shared_patches > 0 ? patches / workers_ * std::ceil(workers_ / capacity_)
                                        : std::ceil(patches / capacity_);
    if (problem_.experts > 0) p_.waves = expert_waves(patches / capacity_);
    const double main_us = main_loop();
    p_.prologue_us = g_.blocks_per_sm == 2 ? c_.shared_launch_us : c_.launch_us;
    if (g_.multicast > 1) p_.prologue_us += c_.cluster_start_us;
    // A block that takes a single tile leaves its successor an empty pipeline.
    if (gemm::takes_one_tile(t_)) p_.prologue_us *= 1 + (p_.waves - 1) / residents_;
    if (problem_.experts > 0) p_.prologue_us += c_.table_us;
    if (model_.operands.widened()) p_.prologue_us += c_.widening_start_us;
    reduction();
    epilogue(main_us);
    p_.shared_clock_us = p_.prologue_us + main_us + p_.reduction_us + p_.epilogue_us;
    p_.time_us = p_.shared_clock_us * (is_sustained(problem_) ? power() : 1);
    return p_;
  }

 private:
  // The routing decides how full the last is, except that few rows can make no more tiles than one each.
  [[nodiscard]] double expert_waves(double filled) const {
    const auto most = static_cast<double>(ceil_div<i64>(problem_.m * grid_.patches_n, capacity_));
    return most - filled < 1 ? most : std::max(1.0, filled + 0.5);
  }

  double main_loop() {
    const double sms = model_.task.usable_sms();
    const double steps = p_.waves * static_cast<double>(ceil_div<i64>(grid_.steps, t_.cluster_k));
    const double blocks = workers_ * g_.cluster;
    const bool may_double = g_.blocks_per_sm == 2 && residents_ == 1 && blocks > sms / 2;
    const double busiest_steps = steps * (1 + (may_double ? c_.doubling * blocks / sms : 0));

    const double mmas = g_.blocks * g_.sharers * g_.slabs * 4.0;
    p_.tensor_us = busiest_steps * mmas * used_cols() / 2 / model_.mhz * type_cost() * busy_share();
    if (model_.operands.widened())
      p_.tensor_us = std::max(p_.tensor_us, busiest_steps * mmas * widening_clocks() / model_.mhz);
    p_.fill = model_.work / (steps * g_.step_clocks * kFlopPerClock * sms);
    const int row_bytes =
        model_.operands.widened() ? 128 * bits(model_.operands.b.element) : 2048 * g_.splits;
    const double smem_clocks = std::max(mmas * (row_bytes + 32 * used_cols()) / kSmemBytesPerClock,
                                        g_.stage_bytes / c_.ingress_rate);
    p_.smem_us = busiest_steps * smem_clocks / model_.mhz;
    p_.l2_us = l2(busiest_steps);
    const double trip_us = c_.trip_us + (g_.multicast > 1 ? c_.multicast_us : 0);
    p_.latency_us = steps / residents_ * std::max(trip_us / (t_.stages - 1.5), step_clocks() / model_.mhz);
    p_.hbm_us = hbm();

    const std::array<std::pair<double, std::string_view>, 5> terms{{{p_.tensor_us, "tensor"},
                                                                    {p_.smem_us, "shared memory"},
                                                                    {p_.l2_us, "L2"},
                                                                    {p_.latency_us, "latency"},
                                                                    {p_.hbm_us, "HBM"}}};
    p_.bound = std::ranges::max(terms).second;
    double sum = 0;
    for (const auto& [time_us, name] : terms) sum += std::pow(time_us, c_.overlap);
    const double joined_us = std::pow(sum, 1 / c_.overlap);
    if (problem_.experts == 0) return joined_us;
    // Experts' blocks are too far apart in K for neighbouring SMs to share a request.
    const double apart_us = busiest_steps * ((drawn_a_bytes() + drawn_b_bytes()) / c_.apart_gb_per_s) / 1e3;
    if (apart_us <= joined_us) return joined_us;
    p_.bound = "L2";
    return p_.l2_us = apart_us;
  }

  // What a block asks the L2 for in a step. The rest of its stage comes by multicast.
  [[nodiscard]] double drawn_a_bytes() const { return g_.a_bytes * real_rows_ / g_.tile_m / t_.cluster_n; }
  [[nodiscard]] double drawn_b_bytes() const { return 1.0 * g_.b_bytes / t_.cluster_m; }

  // What the CUDA cores do for each accumulator and slab: an addition, or with block scales a multiplication
  // too, and their share of the products of scales.
  [[nodiscard]] double promotion_operations() const {
    if (!model_.operands.b.block_scaled()) return model_.operands.promoted ? 1 : 0;
    const double sharing = t_.swapped ? (g_.scale_grain > 8 ? 2 : 1) : g_.scale_grain / 4.0;
    return 2 + 1 / sharing + (model_.operands.a.element == Element::int8 ? 1 : 0);
  }

  // In an average tile. An expert's last has any number of tokens, up to the most that an expert has.
  [[nodiscard]] double used_cols() const {
    if (g_.widest_trim == 0) return t_.cols;
    const double last = std::min<double>(t_.cols, static_cast<double>(gemm::most_rows_of_a_matrix(problem_)));
    double saved = 0;
    for (int cols = g_.trim_step; cols <= g_.widest_trim; cols += g_.trim_step)
      saved += (t_.cols - cols) * std::clamp(last - (cols - g_.trim_step), 0.0, 1.0 * g_.trim_step) / last;
    return t_.cols - saved * std::min(1.0, matrices_ / static_cast<double>(grid_.tiles_m));
  }

  [[nodiscard]] double widening_clocks() const {
    const double consumers = t_.consumers * residents_;
    return (model_.operands.b.packed() ? c_.packed_clocks : c_.fp8_clocks) + c_.column_clocks * used_cols() +
           c_.lone_clocks / (consumers * consumers);
  }

  [[nodiscard]] double type_cost() const {
    if (bits(model_.operands.a.element) == 16) return 1;
    return (model_.operands.a.element == Element::int8 ? c_.int8_cost : c_.fp8_cost) +
           c_.promotion_cost * promotion_operations() + c_.split_cost * (g_.splits - 1);
  }

  // An idle consumer that keeps pace saves no clocks, but the power that it leaves makes them shorter.
  [[nodiscard]] double busy_share() const {
    if (problem_.experts == 0 || t_.swapped || g_.blocks > 1 || g_.sharers == 1) return 1;
    const auto busy = static_cast<double>(gemm::tiles_along_m(problem_, gemm::kMmaRows));
    const auto all = static_cast<double>(grid_.patches_m * t_.cluster_m * g_.sharers);
    return std::lerp(1.0, busy / all, std::min(1.0, c_.idle_saving));
  }

  [[nodiscard]] double step_clocks() const {
    if (!model_.operands.promoted) return c_.step_clocks;
    return g_.slabs * (g_.blocks * g_.splits * c_.unit_clocks +
                       g_.accumulators * promotion_operations() * c_.sum_clocks);
  }

  [[nodiscard]] double l2(double busiest_steps) const {
    const auto straddling = [&](bool major_mn, int extent) {
      return major_mn && extent % 64 != 0 ? 1 + c_.unaligned_cost : 1;
    };
    const double a_bytes = drawn_a_bytes() * straddling(model_.operands.a_major_m, g_.tile_m);
    const double b_bytes = drawn_b_bytes() * straddling(model_.operands.b_major_n, g_.tile_n);
    // Neighbouring SMs that ask for one line at about the same time share one read of the L2.
    const auto unshared = [&](double readers) { return 1 / (1 + (readers - 1) / c_.l2_groups); };
    const double a_readers = std::min(static_cast<double>(grid_.patches_n), workers_ / band_rows_);
    const double all_bytes = static_cast<double>(grid_.patches * grid_.steps) * g_.multicast *
                             (a_bytes * unshared(a_readers) + b_bytes * unshared(band_rows_));
    // One SM has only so many requests in flight. B comes from HBM, and the rows of a band that follow close
    // behind the first wait for it too.
    const double cold_bytes =
        b_bytes / (1 + (band_rows_ - 1) * c_.band_hits) + (a_bytes + b_bytes) * adrift();
    const double asked_bytes = a_bytes * (t_.cluster_n == 2 ? c_.pair_cost : 1) + b_bytes;
    const double step_ns = cold_bytes / c_.sm_hbm_gb_per_s + asked_bytes / c_.sm_l2_gb_per_s;
    return std::max(all_bytes / model_.peaks.l2_gb_per_s, busiest_steps * step_ns) / 1e3;
  }

  // The share of loads that miss because stream-K's workers are at different places in K.
  [[nodiscard]] double adrift() const {
    if (grid_.shared_patches == 0 || grid_.workers % grid_.shared_patches == 0) return 0;
    const double stays = std::min(1.0, static_cast<double>(model_.task.device.l2_bytes) / 2 / model_.bytes);
    return c_.adrift_misses * (1 - stays) * static_cast<double>(grid_.shared_patches) /
           static_cast<double>(grid_.patches);
  }

  [[nodiscard]] double hbm() const {
    const double b_bytes =
        b_matrix_bytes(problem_) / static_cast<double>(problem_.grouped_k ? problem_.batch : 1);
    const bool b_stays =
        b_bytes <= static_cast<double>(model_.task.device.l2_bytes) / 2;  // each half has a copy
    const double rereads =
        b_stays ? 0 : std::ceil(static_cast<double>(grid_.patches_m) / matrices_ / band_rows_ - 1e-9) - 1;
    const double bytes = model_.bytes + static_cast<double>(problem_.batch) * matrices_ * b_bytes * rereads;
    return bytes * (1 + page_loss()) / model_.peaks.hbm_gb_per_s / 1e3;
  }

  [[nodiscard]] double page_loss() const {
    if (!model_.operands.widened()) return c_.page_bytes / (gemm::kSlabRowBytes * g_.slabs);
    return model_.operands.b.packed() ? 0 : c_.fp8_page_bytes / t_.tile_k;  // a strip's run is long
  }

  // At the power limit, time follows energy: bytes that move slow the clock, and idle SMs quicken it.
  [[nodiscard]] double power() const {
    const double from_l2 = drawn_a_bytes() + drawn_b_bytes();
    const double row_bytes = g_.blocks * g_.sharers * g_.slabs * gemm::kChunkBytes;
    const double moving =
        (c_.ingress_power * g_.stage_bytes + c_.l2_power * from_l2 + c_.row_power * row_bytes) /
        g_.step_clocks;
    const double issued_clocks =
        static_cast<double>(grid_.patches * grid_.steps) * g_.multicast * g_.step_clocks;
    const double busy = issued_clocks / model_.task.device.sm_count / model_.mhz / p_.shared_clock_us;
    return (c_.tensor_power + moving) * std::pow(busy, c_.idle_boost);
  }

  void reduction() {
    const double sum_bytes = 4.0 * g_.accumulators * g_.sharers * gemm::kWarpgroup;
    if (t_.cluster_k > 1) {
      p_.reduction_us =
          c_.cluster_us + sum_bytes * (t_.cluster_k - 1) / t_.cluster_k / c_.cluster_rate / model_.mhz;
    } else if (grid_.shared_patches > 0) {
      const double shares = std::ceil(workers_ / static_cast<double>(grid_.shared_patches));
      p_.reduction_us = c_.workspace_us + sum_bytes * shares / c_.workspace_rate / model_.mhz;
      if (model_.operands.widened()) p_.reduction_us += c_.handover_us;
    }
  }

  void epilogue(double main_us) {
    // Loads go on between small tiles, so a pause there costs only so far as HBM is not the bound.
    const bool is_large = g_.tile_m >= 128;
    const double unhidden = is_large ? 1 : 1 - std::pow(p_.hbm_us / main_us, c_.overlap);
    const double bytes = real_rows_ * g_.out_n * bits(model_.operands.output) / 8 / t_.cluster_k;
    const double store_clocks = (g_.staggers ? 1 - c_.stagger_saving : 1) * bytes /
                                (t_.store == StoreMode::direct ? c_.direct_store_rate : c_.staged_store_rate);
    const double exposed = 1 - (t_.store == StoreMode::direct ? 0 : 1.0 * g_.held_chunks / g_.chunks);
    const double gate_clocks =
        g_.gated && !model_.operands.widened() ? g_.tile_m * g_.out_n / kGatesPerClock : 0;
    const double lookup_clocks = problem_.experts > 0 && is_large ? kLookupClocks : 0;
    const double between_clocks =
        t_.pingpong ? lookup_clocks
                    : (exposed * store_clocks + gate_clocks + c_.tile_gap_clocks) / residents_;
    p_.epilogue_us = (store_clocks + std::max(0.0, p_.waves - 1) * between_clocks * unhidden) / model_.mhz;
  }

  const Model& model_;
  const GemmProblem& problem_;
  const Constants& c_;
  const gemm::Tiling& t_;
  gemm::Geometry g_;
  int capacity_;
  gemm::Grid grid_;
  double matrices_;  // of B in use, for each of the batch
  double band_rows_;
  double real_rows_;  // of A in a tile
  double workers_;
  int residents_;  // blocks that share an SM by design
  Prediction p_;
};

}  // namespace

Model::Model(const gemm::Task& for_task, const Peaks& card)
    : task(for_task),
      peaks(card),
      operands(gemm::operands_of(task.problem)),
      bytes(expected_bytes(task.problem)),
      work(flops(task.problem) * bits(operands.a.element) / 16) {
  const Constants& c = peaks.constants;
  const double flop_per_clock = kFlopPerClock * task.device.sm_count;
  const double limited_mhz = peaks.sustained_tflops * 1e6 / flop_per_clock / c.tensor_duty;
  const double tensor_us = work / flop_per_clock / limited_mhz;
  const double busy = tensor_us / (std::max(tensor_us, bytes / peaks.hbm_gb_per_s / 1e3) + kStartUs);
  mhz = std::lerp(c.light_clock_mhz, limited_mhz, busy * busy);
}

Prediction Model::predict(const gemm::GemmConfig& config) const { return Estimator(config, *this).run(); }

double Model::least_us(const gemm::Tiling& tiling, std::int64_t patches, std::int64_t capacity) const {
  if (task.problem.experts > 0) return 0;  // their tiles are trimmed, or partly idle
  const double depth = static_cast<double>(task.problem.k) * bits(operands.a.element) / 16;
  const double tile_flop =
      2.0 * round_up(tiling.rows, gemm::kMmaRows) * tiling.cols * depth / tiling.cluster_k;
  const i64 batch_depth = task.problem.grouped_k ? task.problem.batch : 1;
  return static_cast<double>(ceil_div(patches, capacity)) * tile_flop / static_cast<double>(batch_depth) /
         kFlopPerClock / mhz;
}

Prediction predict(const gemm::GemmConfig& config, const gemm::Task& task, const Peaks& peaks) {
  return Model(task, peaks).predict(config);
}

std::vector<Ranked> rank(const std::vector<gemm::GemmConfig>& configs, const gemm::Task& task,
                         const Peaks& peaks) {
  const Model model(task, peaks);
  std::vector<Prediction> predictions;
  std::vector<std::pair<double, std::size_t>> order;
  predictions.reserve(configs.size());
  order.reserve(configs.size());
  for (const gemm::GemmConfig& config : configs)
    order.emplace_back(predictions.emplace_back(model.predict(config)).time_us, order.size());
  std::ranges::sort(order);
  std::vector<Ranked> ranked;
  ranked.reserve(configs.size());
  for (const auto& [time_us, index] : order) ranked.push_back({configs[index], predictions[index]});
  return ranked;
}

std::vector<gemm::GemmConfig> rank_preloaded(const std::vector<gemm::GemmConfig>& configs,
                                             const gemm::Task& task) {
  if (!task.problem.constant_b || task.problem.experts > 0 || is_widened(task.problem)) return {};
  std::vector<std::tuple<i64, i64, std::size_t>> order;
  for (std::size_t index = 0; index < configs.size(); ++index) {
    const gemm::Tiling& t = configs[index].tiling;
    const gemm::Geometry g = gemm::geometry_of({t, gemm::operands_of(task.problem)});
    const gemm::Grid grid = gemm::grid_of(configs[index], g, task.problem, task.usable_sms() / g.cluster);
    const i64 steps = ceil_div<i64>(grid.steps, t.cluster_k);
    const i64 blocks = grid.patches * g.cluster;
    if (steps > t.stages || 4 * blocks > i64{3} * task.usable_sms() || g.entry_registers > 0) continue;
    order.emplace_back(steps * t.tile_k * g.blocks * g.sharers * (gemm::kMmaRows + t.cols), blocks, index);
  }
  std::ranges::sort(order);
  std::vector<gemm::GemmConfig> ranked;
  ranked.reserve(order.size());
  for (const auto& [clocks, blocks, index] : order) ranked.push_back(configs[index]);
  return ranked;
}

}  // namespace warpwright::cost_model
