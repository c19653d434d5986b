// For tests that need a GPU.
#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <optional>

#include "gpu/device.hpp"
#include "gpu/resources.hpp"

namespace warpwright::test {

// Skips without a Hopper GPU. Kernels are compiled with waits that trap instead of hanging, unless the
// environment says otherwise.
class OnHopper : public testing::Test {
 protected:
  void SetUp() override {
    if (const auto why = gpu::why_no_gpu()) GTEST_SKIP() << "needs a GPU: " << *why;
    if (!device().is_hopper()) GTEST_SKIP() << "needs a Hopper GPU, not " << device().name;
    ::setenv("WARPWRIGHT_BOUNDED_WAITS", "1", 0);
    scope_.emplace(0);
    stream_ = gpu::make_stream();
  }

  static const gpu::Device& device() { return gpu::device(0); }
  [[nodiscard]] Stream stream() const { return stream_.get(); }

 private:
  std::optional<gpu::DeviceScope> scope_;
  gpu::OwnedStream stream_;
};

}  // namespace warpwright::test
