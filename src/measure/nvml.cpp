#include "measure/nvml.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <thread>
#include <vector>

#include "base/log.hpp"
#include "gpu/driver.hpp"

// Not every toolkit has nvml.h, and this much of its interface has been fixed for a decade. 0 is success.
extern "C" {
int nvmlInit_v2();
int nvmlSystemGetDriverVersion(char* text, unsigned size);
int nvmlDeviceGetHandleByPciBusId_v2(const char* bus, void** device);
int nvmlDeviceGetClockInfo(void* device, int clock, unsigned* mhz);
int nvmlDeviceGetMaxClockInfo(void* device, int clock, unsigned* mhz);
int nvmlDeviceGetPowerUsage(void* device, unsigned* milliwatts);
int nvmlDeviceGetTotalEnergyConsumption(void* device, unsigned long long* millijoules);
int nvmlDeviceGetEnforcedPowerLimit(void* device, unsigned* milliwatts);
int nvmlDeviceGetCurrentClocksEventReasons(void* device, unsigned long long* mask);
}

namespace warpwright::measure {
namespace {

constexpr int kSmClock = 1;
constexpr int kMemoryClock = 2;

struct Nvml {
  gpu::SharedLibrary library{"libnvidia-ml.so.1", "it comes with NVIDIA's driver"};
  WARPWRIGHT_IMPORT(nvmlInit_v2);
  WARPWRIGHT_IMPORT(nvmlSystemGetDriverVersion);
  WARPWRIGHT_IMPORT(nvmlDeviceGetHandleByPciBusId_v2);
  WARPWRIGHT_IMPORT(nvmlDeviceGetClockInfo);
  WARPWRIGHT_IMPORT(nvmlDeviceGetMaxClockInfo);
  WARPWRIGHT_IMPORT(nvmlDeviceGetPowerUsage);
  WARPWRIGHT_IMPORT(nvmlDeviceGetTotalEnergyConsumption);
  WARPWRIGHT_IMPORT(nvmlDeviceGetEnforcedPowerLimit);
  WARPWRIGHT_IMPORT(nvmlDeviceGetCurrentClocksEventReasons);
};

const Nvml& nvml() {
  static const Nvml loaded;
  return loaded;
}

// NVML numbers the cards its own way and ignores CUDA_VISIBLE_DEVICES, so they are matched by address.
std::array<char, 32> bus_address(int ordinal) {
  const auto& library = gpu::driver().library;
  WARPWRIGHT_IMPORT(cuDeviceGetPCIBusId);
  CUdevice device = 0;
  std::array<char, 32> address{};
  gpu::check(gpu::driver().cuDeviceGet(&device, ordinal), "finding the GPU");
  gpu::check(cuDeviceGetPCIBusId(address.data(), address.size(), device), "reading the GPU's address");
  return address;
}

// Calls `poll` from another thread, at least once, for as long as `work` runs.
void poll_during(const std::function<void()>& work, std::chrono::milliseconds period,
                 const std::function<void()>& poll) {
  const std::jthread poller([&](const std::stop_token& stop) {
    do {
      poll();
      std::this_thread::sleep_for(period);
    } while (!stop.stop_requested());
  });
  work();
}

}  // namespace

CardMonitor::CardMonitor(int ordinal) {
  try {
    if (nvml().nvmlInit_v2() != 0 ||
        nvml().nvmlDeviceGetHandleByPciBusId_v2(bus_address(ordinal).data(), &device_) != 0) {
      throw gpu::Unavailable("NVML cannot reach this GPU");
    }
  } catch (const gpu::Unavailable& error) {
    device_ = nullptr;
    warn_once(std::string("clocks and throttling will not be recorded: ") + error.what());
  }
}

void CardMonitor::describe(Machine& machine) const {
  if (device_ == nullptr) return;
  unsigned value = 0;
  if (nvml().nvmlDeviceGetMaxClockInfo(device_, kSmClock, &value) == 0) machine.max_sm_mhz = value;
  if (nvml().nvmlDeviceGetMaxClockInfo(device_, kMemoryClock, &value) == 0) machine.memory_mhz = value;
  if (nvml().nvmlDeviceGetEnforcedPowerLimit(device_, &value) == 0) machine.power_limit_w = value / 1e3;
  std::array<char, 80> version{};
  if (nvml().nvmlSystemGetDriverVersion(version.data(), version.size()) == 0)
    machine.versions["Driver"] = version.data();
}

std::optional<ClockSample> CardMonitor::watch(const std::function<void()>& work) const {
  std::optional<ClockSample> seen;
  std::uint64_t causes = 0;
  const auto poll = [&] {
    unsigned mhz = 0;
    if (device_ == nullptr || nvml().nvmlDeviceGetClockInfo(device_, kSmClock, &mhz) != 0) return;
    if (!seen) seen = ClockSample{.sm_mhz = 1.0 * mhz};
    seen->sm_mhz = std::min<double>(seen->sm_mhz, mhz);
    if (unsigned milliwatts = 0; nvml().nvmlDeviceGetPowerUsage(device_, &milliwatts) == 0) {
      seen->power_w = std::max(seen->power_w, milliwatts / 1e3);
    }
    if (unsigned long long mask = 0; nvml().nvmlDeviceGetCurrentClocksEventReasons(device_, &mask) == 0)
      causes |= mask;
  };
  poll_during(work, std::chrono::milliseconds(10), poll);
  if (seen) seen->throttle = throttle_causes(causes);
  return seen;
}

// The counter moves in steps, so the power is taken between the moments at which it was seen to move.
std::optional<double> CardMonitor::mean_watts(const std::function<void()>& work) const {
  std::vector<std::pair<std::chrono::steady_clock::time_point, unsigned long long>> readings;
  poll_during(work, std::chrono::milliseconds(1), [&] {
    unsigned long long millijoules = 0;
    if (device_ == nullptr || nvml().nvmlDeviceGetTotalEnergyConsumption(device_, &millijoules) != 0) return;
    if (readings.empty() || readings.back().second != millijoules)
      readings.emplace_back(std::chrono::steady_clock::now(), millijoules);
  });
  if (readings.size() < 3) return std::nullopt;
  const std::chrono::duration<double, std::milli> elapsed = readings.back().first - readings[1].first;
  return static_cast<double>(readings.back().second - readings[1].second) / elapsed.count();
}

std::string throttle_causes(std::uint64_t mask) {
  constexpr std::array<std::pair<std::uint64_t, const char*>, 5> kCauses{{{0x04, "power limit"},
                                                                          {0x08, "hardware slowdown"},
                                                                          {0x10, "sync boost"},
                                                                          {0x60, "temperature"},
                                                                          {0x80, "power brake"}}};
  std::string words;
  for (const auto& [bits, cause] : kCauses) {
    if ((mask & bits) != 0) words.append(words.empty() ? "" : ", ").append(cause);
  }
  return words;
}

}  // namespace warpwright::measure
