// A card's clocks, power and energy, from NVML. It only reads, and a machine without NVML just gives nothing.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "measure/machine.hpp"

namespace warpwright::measure {

class CardMonitor {
 public:
  explicit CardMonitor(int ordinal);

  // Adds the clocks, the power limit and the driver's version.
  void describe(Machine& machine) const;

  // Runs `work`, and gives the lowest clock, the highest power and every cause of throttling seen meanwhile.
  std::optional<ClockSample> watch(const std::function<void()>& work) const;

  // Runs `work`, and gives the card's mean power meanwhile, by its energy counter. Nothing if the card has
  // none, or the work was too short for it to move twice.
  std::optional<double> mean_watts(const std::function<void()>& work) const;

 private:
  void* device_ = nullptr;
};

// The causes in NVML's bit mask that slow a busy card, in words.
std::string throttle_causes(std::uint64_t mask);

}  // namespace warpwright::measure
