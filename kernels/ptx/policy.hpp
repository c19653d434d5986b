// How soon a line should leave the L2: the words that cache hints take. Shared with the host.
#pragma once

#include "kernels/ptx/types.hpp"

namespace warpwright::ptx {

constexpr u64 kEvictNormal = 0x1000000000000000;
constexpr u64 kEvictFirst = 0x12F0000000000000;
constexpr u64 kEvictLast = 0x14F0000000000000;

}  // namespace warpwright::ptx
