#include "measure/timer.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <numeric>
#include <stdexcept>

#include "base/text_table.hpp"
#include "gpu/driver.hpp"
#include "measure/data.hpp"
#include "measure/kernel_clock.hpp"

namespace warpwright::measure {
namespace {

constexpr int kWarmUpRounds = 5;

double host_us(const std::function<void()>& enqueue, Stream stream) {
  const auto start = std::chrono::steady_clock::now();
  enqueue();
  gpu::synchronize(stream);
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

std::string_view name(Timer timer) {
  if (timer == Timer::graph) return "graph";
  return timer == Timer::kernel ? "kernel" : "sync";
}

Timer parse_timer(std::string_view text) {
  for (const Timer timer : {Timer::graph, Timer::kernel, Timer::sync}) {
    if (text == name(timer)) return timer;
  }
  throw std::invalid_argument("unknown timer '" + printable(text) + "': use graph, kernel or sync");
}

std::string_view method_of(Timer timer) {
  switch (timer) {
    case Timer::graph:
      return "A sample is one replay of a CUDA graph of at least 1 ms of calls, between events. Replays are "
             "queued with no "
             "wait, after 0.1 s of load so that the power limit has settled.";
    case Timer::kernel:
      return "A sample is the GPU time of one call's kernels, from CUPTI, with the GPU idle before it, after "
             "5 warm-ups. "
             "It leaves out the launch.";
    default:
      return "A sample is the host's clock around one call and the wait for it, after 5 warm-ups. It "
             "includes the launch.";
  }
}

std::vector<Timing> time_in_turns(Timer timer, const std::vector<Call>& calls, int copies, int rounds,
                                  Stream stream) {
  if (timer == Timer::graph) {
    const Effort effort{.rounds = rounds};
    return time_graphs(calls, graph_length(rough_time_us(calls.front(), stream), copies, effort.graph_us),
                       effort, stream);
  }
  std::optional<KernelClock> clock;
  if (timer == Timer::kernel) clock.emplace();
  std::vector<std::vector<double>> samples_us(calls.size());
  // Experts' copies differ in their routing, so each call must come to meet them all.
  int skipped = 0;
  while (copies > 2 && std::gcd(2 * std::ssize(calls) + skipped, copies) > 1) ++skipped;
  int index = 0;
  for (int round = -kWarmUpRounds; round < rounds; ++round) {
    if (round % 2 == 0) index += skipped;
    for (std::size_t turn = 0; turn < calls.size(); ++turn) {
      const std::size_t which = round % 2 == 0 ? turn : calls.size() - 1 - turn;
      const auto enqueue = [&] { calls[which](index++, stream); };
      const double time_us = clock ? clock->busy_us(enqueue, stream) : host_us(enqueue, stream);
      if (round >= 0) samples_us[which].push_back(time_us);
    }
  }
  return summarise(samples_us);
}

Timing time_cold(const Call& call, int samples, const gpu::Device& device, Stream stream) {
  const gpu::Buffer zeros(4 * device.l2_bytes);
  gpu::set_bytes(zeros.data(), 0, zeros.bytes(), stream);
  auto* words = reinterpret_cast<u32*>(zeros.data());
  const KernelClock clock;
  std::vector<double> samples_us(samples);
  for (double& sample : samples_us) {
    // Only reads, so that no dirty lines are left either.
    repeat_or_compare(device, {words, static_cast<i64>(zeros.bytes() / 4), 1, words}, stream);
    sample = clock.busy_us([&] { call(0, stream); }, stream);
  }
  return summarise({samples_us}).front();
}

double back_to_back_us(const Call& call, int warm_ups, int count, Stream stream) {
  const auto run_us = [&](int calls) {
    return host_us(
        [&] {
          for (int i = 0; i < calls; ++i) call(0, stream);
        },
        stream);
  };
  run_us(warm_ups);
  return run_us(count) / count;
}

double copy_rate(Stream stream) {
  constexpr std::size_t kBytes = std::size_t{512} << 20;
  const gpu::Buffer buffer(2 * kBytes);
  const auto start = std::bit_cast<CUdeviceptr>(buffer.data());
  std::array<gpu::Event, 10> marks;  // each behind a copy, so that the first, too, is queued behind work
  for (gpu::Event& mark : marks) {
    gpu::check(gpu::driver().cuMemcpyAsync(start + kBytes, start, kBytes, stream), "copying memory");
    mark = gpu::record_event(stream);
  }
  gpu::synchronize(stream);
  double best = 0;
  for (std::size_t i = 1; i < marks.size(); ++i)
    best = std::max(best, 2 * kBytes / gpu::elapsed_us(marks.at(i - 1), marks.at(i)));
  return best;
}

}  // namespace warpwright::measure
