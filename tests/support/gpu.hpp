// For tests that need a GPU.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <cstdlib>
#include <optional>
#include <vector>

#include "gpu/device.hpp"
#include "gpu/resources.hpp"

namespace warpwright::test {

// Skips without a Hopper GPU. Kernels are compiled with waits that fault instead of hanging, unless the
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

// A buffer of 16-bit values, once the stream has finished.
inline std::vector<std::uint16_t> download(const gpu::Buffer& buffer, Stream stream) {
  std::vector<std::uint16_t> values(buffer.bytes() / 2);
  gpu::copy_and_wait(values.data(), buffer.data(), buffer.bytes(), stream);
  return values;
}

}  // namespace warpwright::test
