// What one launch of the kernel that reorders columns is told. Shared with the host.
#pragma once

#include "kernels/ptx/types.hpp"

namespace warpwright::reorder {

constexpr int kVector = 8;  // a thread's elements: 16 bytes
constexpr int kThreads = 128;

struct Params {
  const u16* x;
  const int* order;
  u16* y;
  int width;
};

}  // namespace warpwright::reorder
