#include "ops/gemm/cost_model/calibration.hpp"

#include <fmt/format.h>

#include <chrono>
#include <thread>
#include <utility>

#include "base/log.hpp"
#include "gpu/cubin_cache.hpp"
#include "measure/data.hpp"
#include "ops/gemm/problem.hpp"
#include "ops/gemm/search.hpp"
#include "ops/gemm/sm90/fit.hpp"
#include "ops/gemm/sm90/native.hpp"
#include "ops/gemm/utility.hpp"

namespace warpwright::gemm {
namespace {

constexpr measure::Effort kSampling{.graph_us = 400, .rounds = 6, .warm_up_us = 80e3};
constexpr std::size_t kConfigsForEachSample = 10;

// Our own kernel, on a problem that nothing but one peak holds back.
class Probe {
 public:
  Probe(const GemmProblem& problem, const gpu::Device& device, const Peaks& usual, Stream stream)
      : task_{problem, device}, testbed_(task_, {.cold_weights = false}, stream), stream_(stream) {
    GemmConfig config = shortlist(task_, usual, 1).at(0);
    config.evict_b = false;
    call_ = testbed_.call(make_native(config, task_));
  }

  [[nodiscard]] double time_us(const measure::Effort& effort) const {
    return measure::time_graphs({call_}, 2, effort, stream_).front().time_us;
  }

 private:
  Task task_;
  Testbed testbed_;
  Stream stream_;
  measure::Call call_;
};

Peaks measure_peaks(const gpu::Device& device, const Peaks& usual) {
  const gpu::DeviceScope scope(device.ordinal);
  const gpu::OwnedStream stream = gpu::make_stream();
  const std::int64_t sms = device.sm_count;
  Peaks found = usual;

  const GemmProblem dense{.m = 4096, .n = 32 * sms, .k = 8192};  // whole waves
  const Probe tensor_cores(dense, device, usual, stream.get());
  gpu::synchronize(stream.get());
  std::this_thread::sleep_for(std::chrono::seconds(1));  // so that the burst starts from idle
  found.burst_tflops = flops(dense) / tensor_cores.time_us({.rounds = 10, .warm_up_us = 3e3}) / 1e6;
  found.sustained_tflops = flops(dense) / tensor_cores.time_us({.rounds = 500, .warm_up_us = 1e6}) / 1e6;

  const GemmProblem streamed{.m = 8, .n = 224 * sms, .k = 16384};
  found.hbm_gb_per_s = least_bytes(streamed) / Probe(streamed, device, usual, stream.get()).time_us({}) / 1e3;

  const GemmProblem cached{.m = 8, .n = 64 * sms, .k = 1024, .batch = 64, .b = {.batch = 0}};
  found.l2_gb_per_s = flops(cached) / 8 / Probe(cached, device, usual, stream.get()).time_us({}) / 1e3;

  const gpu::Buffer tiny(256);
  const measure::Call launch = [&](int, Stream on) {
    measure::fill_normal(device, {tiny.data(), Element::fp32, 1, 1}, on);
  };
  found.launch_us = measure::time_graphs({launch}, 200, {.warm_up_us = 5e3}, stream.get()).front().time_us;
  return found;
}

}  // namespace

void time_samples(std::vector<cost_model::Sample>& samples,
                  const std::function<void(const cost_model::Sample&)>& done) {
  std::vector<gpu::KernelSource> sources = utility_kernels(90);
  for (const cost_model::Sample& sample : samples) {
    for (const GemmConfig& config : sample.configs)
      sources.push_back(kernel_source(config, sample.task.problem));
  }
  const gpu::CompileAhead ahead(std::move(sources));
  for (cost_model::Sample& sample : samples) {
    const gpu::DeviceScope scope(sample.task.device.ordinal);
    const gpu::OwnedStream stream = gpu::make_stream();
    Testbed testbed(sample.task, {}, stream.get());
    measure::Comparison comparison(testbed, stream.get());
    const std::vector<GemmConfig> entered = std::exchange(sample.configs, {});
    std::vector<measure::Candidate> candidates;
    candidates.reserve(entered.size());
    for (const GemmConfig& config : entered) candidates.push_back(testbed.candidate(config));
    comparison.time(comparison.add(candidates), sample.sustained ? measure::kSustained : kSampling);
    for (std::size_t i = 0; i < entered.size(); ++i) {
      const measure::Result& result = comparison.results()[i];
      if (!result.timing) {
        warn_once(fmt::format("{} on {}: {}", result.name, describe(sample.task.problem), result.failure));
        continue;
      }
      sample.configs.push_back(entered[i]);
      sample.times_us.push_back(result.timing->time_us);
    }
    if (sample.configs.empty())
      throw measure::NoCandidate("no candidate can run " + describe(sample.task.problem));
    done(sample);
  }
}

Calibration calibrate(const gpu::Device& device, const std::function<void(const std::string&)>& progress) {
  if (const auto why = why_not_native({{.m = 8, .n = 8, .k = 8}, device})) throw std::invalid_argument(*why);
  const Peaks usual = usual_peaks(device);
  progress("Measuring the peaks");
  Calibration calibration{measure_peaks(device, usual)};

  // From weight streaming to many waves, on narrow, square, wide and shallow weights.
  std::vector<cost_model::Sample> samples;
  for (const std::int64_t tokens : {8, 64, 256, 2048}) {
    for (const auto& [n, k] :
         {std::pair(1536, 6144), std::pair(4096, 4096), std::pair(14336, 4096), std::pair(8192, 1024)}) {
      const Task task{{.m = tokens, .n = n, .k = k}, device};
      samples.push_back({task, shortlist(task, usual, kConfigsForEachSample)});
    }
  }
  time_samples(samples,
               [&](const cost_model::Sample& sample) { progress("Timed " + describe(sample.task.problem)); });
  calibration.before = cost_model::accuracy(samples, cost_model::predictor_for(cost_model::always(usual)));
  calibration.peaks.constants =
      cost_model::fit_constants(samples, cost_model::always(calibration.peaks), cost_model::kDenseConstants);
  calibration.after =
      cost_model::accuracy(samples, cost_model::predictor_for(cost_model::always(calibration.peaks)));
  return calibration;
}

}  // namespace warpwright::gemm
