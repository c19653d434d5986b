#include "measure/energy.hpp"

#include <cmath>

#include "measure/graph_timer.hpp"

namespace warpwright::measure {
namespace {

constexpr double kGraphUs = 5e3;  // long, so that a turn's replays fit the launch queue
constexpr double kSettlingUs = 200e3;
constexpr double kCountedUs = 500e3;  // NVML's counter moves only about ten times a second

struct Load {
  gpu::Graph graph;
  int length;
  double call_us;

  // Gives the number of calls.
  int queue(double duration_us, Stream stream) const {
    const auto replays = static_cast<int>(std::ceil(duration_us / (length * call_us)));
    for (int replay = 0; replay < replays; ++replay) gpu::replay(graph, stream);
    return replays * length;
  }

  Consumption take_turn(const CardMonitor& monitor, Stream stream) const {
    queue(kSettlingUs, stream);
    gpu::synchronize(stream);
    double time_us = 0;
    const std::optional<double> watts = monitor.mean_watts([&] {
      const gpu::Event start = gpu::record_event(stream);
      const int count = queue(kCountedUs, stream);
      const gpu::Event stop = gpu::record_event(stream);
      gpu::synchronize(stream);
      time_us = gpu::elapsed_us(start, stop) / count;
    });
    return {time_us, watts ? std::optional(*watts * time_us / 1e6) : std::nullopt};
  }
};

}  // namespace

std::vector<Consumption> consumption(const std::vector<Call>& calls, int copies, const CardMonitor& monitor,
                                     Stream stream) {
  std::vector<Load> loads;
  loads.reserve(calls.size());
  for (const Call& call : calls) {
    const int length = graph_length(rough_time_us(call, stream), copies, kGraphUs);
    loads.push_back({graph_of(call, length, stream), length, rough_time_us(call, stream, length)});
  }
  std::vector<Consumption> found;
  found.reserve(calls.size());
  for (const Load& load : loads) found.push_back(load.take_turn(monitor, stream));
  for (std::size_t i = loads.size(); i-- > 0;) {
    const auto [time_us, joules] = loads[i].take_turn(monitor, stream);
    Consumption& mean = found[i];
    mean.time_us = (mean.time_us + time_us) / 2;
    mean.joules = mean.joules && joules ? std::optional((*mean.joules + *joules) / 2) : std::nullopt;
  }
  return found;
}

}  // namespace warpwright::measure
