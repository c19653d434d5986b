// One way to run a product on our kernel: the value that the cost model ranks, the store keeps and NVRTC
// builds.
#pragma once

#include <optional>
#include <string>

#include "gpu/compiler.hpp"
#include "gpu/device.hpp"
#include "kernels/gemm/params.hpp"
#include "kernels/gemm/spec.hpp"
#include "ops/gemm/problem_json.hpp"
#include "warpwright/gemm.hpp"

namespace warpwright::gemm {

constexpr int kMostWaves = 4;

struct GemmConfig {
  Tiling tiling;  // compiled in; everything below is told at launch

  int waves = 1;    // persistent, with at most this many blocks for each SM; 0: tiled, a block for each tile
  int group_m = 8;  // rows of patches in a band of the tile order
  int split_k = 1;  // with tiling.stream_k: equal shares of each tile, or 1 for even ranges over all tiles
  bool evict_b = false;      // B is read once, so it should leave the L2 first
  int prefetch_kib = 0;      // of B, over all blocks, while the previous kernel is still running
  bool alternate_k = false;  // every other wave of large 16-bit tiles runs backwards, into what the L2 holds

  bool operator==(const GemmConfig&) const = default;
};

// A product, where it is to run, and the limits that its caller sets.
struct Task {
  GemmProblem problem;  // valid and canonical
  gpu::Device device;
  PlanOptions options;

  [[nodiscard]] int usable_sms() const;
};

Operands operands_of(const GemmProblem& problem);
EpilogueSpec epilogue_of(const GemmProblem& problem);

// With a stride of 0 along each axis that shares its scale.
ScaleGrid scale_grid(const Scales& scales, OperandFormat format);

gpu::KernelSource kernel_source(const KernelSpec& spec);
gpu::KernelSource kernel_source(const GemmConfig& config, const GemmProblem& problem);

// A block that reuses its stages, or whose cluster divides K, cannot go on to a second tile.
bool takes_one_tile(const Tiling& tiling);

// The config, with as many waves as it can have if the task runs beside collectives.
GemmConfig as_launched(GemmConfig config, const Task& task);

// "tiled", "persistent", "split-k" or "stream-k".
std::string schedule_name(const GemmConfig& config);

// For example "128x256x64 s4 w2 c2x1 overlapped2 persistent1 g8". The tile reads M x N x K.
std::string describe(const GemmConfig& config);

Json config_to_json(const GemmConfig& config);
GemmConfig config_from_json(const Json& json);  // a member that is absent takes its default

}  // namespace warpwright::gemm
