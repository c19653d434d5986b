#pragma once

#include <chrono>

namespace warpwright {

// A number of seconds from now, which may be infinite. It holds across a fork.
class Deadline {
 public:
  explicit Deadline(double seconds) : seconds_(seconds) {}

  [[nodiscard]] double left_s() const {
    return seconds_ - std::chrono::duration<double>(Clock::now() - start_).count();
  }
  [[nodiscard]] bool passed() const { return left_s() <= 0; }

 private:
  using Clock = std::chrono::steady_clock;

  double seconds_;
  Clock::time_point start_ = Clock::now();
};

}  // namespace warpwright
