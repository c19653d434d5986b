// The classic matmul cost model of Triton and bitsandbytes, quirks included. It needs no GPU.
// Bad arguments throw std::invalid_argument.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "warpwright/export.hpp"
#include "warpwright/problem.hpp"

namespace warpwright::classic {

struct Gpu {
  int compute_capability = 0;  ///< 90 for sm_90
  int sms = 0;
  double max_clock_mhz = 0;
  double memory_gb_per_s = 0;
  int shared_bytes_per_block = 0;
};

/// A card's datasheet figures, by a name such as "h100" or "NVIDIA H200".
WARPWRIGHT_API Gpu gpu(std::string_view name);

struct Config {
  int tile_m = 128;
  int tile_n = 128;
  int tile_k = 64;
  int split_k = 1;
  int warps = 4;
  int stages = 3;

  bool operator==(const Config&) const = default;
};

struct Estimate {
  double time_us = 0;  ///< max(compute_us, load_us) + store_us
  double compute_us = 0;
  double load_us = 0;
  double store_us = 0;
};

/// Reads only m, n, k and dtype of `problem`, which must have a batch of one. Needs sm_80 or later.
WARPWRIGHT_API Estimate estimate(const Gpu& gpu, const GemmProblem& problem, const Config& config = {});

/// The rate in TFLOP/s when so many blocks of so many warps are running. Needs sm_80 or later.
WARPWRIGHT_API double tflops(const Gpu& gpu, DType dtype, std::int64_t blocks, int warps);

/// Drops configs that overflow shared memory, and split ones unless `dtype` is fp16 or 32 bits wide. Of those
/// that differ only in stages, keeps the two that best hide a load's latency, the better first.
WARPWRIGHT_API std::vector<Config> prune(const Gpu& gpu, DType dtype, const std::vector<Config>& configs);

}  // namespace warpwright::classic
