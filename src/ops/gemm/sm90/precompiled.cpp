#include "ops/gemm/sm90/precompiled.hpp"

#include <algorithm>
#include <span>

#include "base/types.hpp"
#include "ops/gemm/problem.hpp"
#include "ops/gemm/sm90/candidates.hpp"
#include "ops/gemm/sm90/fit.hpp"
#include "ops/gemm/sm90/grid.hpp"

namespace warpwright::gemm {
namespace {

using enum StoreMode;
using Shapes = std::span<const Tiling>;

constexpr int kHopperSmemBytes = 227 * 1024;

constexpr Tiling streaming(int weight_rows, int tokens, int cluster_k = 1) {
  return {.rows = weight_rows,
          .cols = tokens,
          .consumers = 1,
          .swapped = true,
          .cluster_k = cluster_k,
          .store = direct,
          .staging = 0};
}

constexpr Tiling one_wave(int rows, int cols, int cluster_m, int cluster_n, int cluster_k = 1) {
  return {.rows = rows,
          .cols = cols,
          .consumers = rows / kMmaRows,
          .cluster_m = cluster_m,
          .cluster_n = cluster_n,
          .cluster_k = cluster_k,
          .store = staged,
          .staging = 0};
}

constexpr Tiling pingpong(int rows, int cols, int cluster_m, int cluster_n) {
  return {.rows = rows,
          .cols = cols,
          .pingpong = true,
          .cluster_m = cluster_m,
          .cluster_n = cluster_n,
          .store = staged};
}

constexpr Tiling cooperative(int rows, int cols, int cluster_m, int cluster_n) {
  return {.rows = rows, .cols = cols, .cluster_m = cluster_m, .cluster_n = cluster_n, .store = staged};
}

constexpr Tiling overlapping(int rows, int cols, int cluster_m, int cluster_n) {
  return {.rows = rows,
          .cols = cols,
          .consumers = rows == kMmaRows ? 1 : 2,
          .cluster_m = cluster_m,
          .cluster_n = cluster_n};
}

constexpr Tiling swapped(Tiling tiling) {
  tiling.swapped = true;
  return tiling;
}

constexpr Tiling short_tile(int rows, int cols) {
  return {.rows = rows, .cols = cols, .consumers = 1, .store = direct, .staging = 0};
}

// Two blocks along N share their loads of the tokens.
constexpr Tiling paired(Tiling tiling) {
  tiling.cluster_n = 2;
  return tiling;
}

// For narrow weights.
constexpr Tiling widening(int weight_rows, int tokens, int consumers, int consumers_k, int cluster_k = 1) {
  Tiling tiling = streaming(weight_rows, tokens, cluster_k);
  tiling.consumers = consumers;
  tiling.consumers_k = consumers_k;
  return tiling;
}

// For narrow weights and many tokens.
constexpr Tiling broad(int weight_rows, int tokens, int cluster_k = 1) {
  Tiling tiling = widening(weight_rows, tokens, weight_rows == 192 ? 3 : 2, 1, cluster_k);
  tiling.store = staged;
  tiling.staging = cluster_k > 1 ? 0 : 2;
  return tiling;
}

constexpr Tiling streamed(Tiling tiling) {
  tiling.stream_k = true;
  return tiling;
}

// An expert's tokens take the columns, of which it multiplies only those that it needs.
constexpr Tiling kTrimmed{
    .rows = 128, .cols = 144, .pingpong = true, .swapped = true, .cluster_n = 2, .store = staged};
constexpr Tiling kFourAbreast{
    .rows = 64, .cols = 80, .pingpong = true, .cluster_n = 4, .store = direct, .staging = 0};
constexpr Tiling kWide{.cluster_m = 2};
constexpr Tiling kWideStreamK{.cluster_m = 2, .stream_k = true, .store = staged};

// For each range of token counts, the tiles that the model picks most often over many models' layers. The
// first list is chosen so that its picks, by each card's constants, lose least to the best of all candidates.
// clang-format off
constexpr Tiling kForward[]{
    short_tile(8, 40), streaming(32, 16), streaming(48, 16), streaming(56, 16), streaming(64, 16),
    streaming(40, 16, 2), streaming(48, 16, 4), short_tile(16, 112), streaming(56, 24, 2), streaming(40, 32),
    short_tile(48, 24), one_wave(64, 24, 1, 4, 2), one_wave(64, 40, 1, 1, 2), one_wave(64, 72, 1, 4, 2),
    one_wave(64, 32, 1, 1), one_wave(64, 48, 1, 1), one_wave(64, 64, 1, 1), one_wave(64, 64, 1, 4),
    overlapping(64, 48, 1, 4), overlapping(64, 96, 1, 1), overlapping(64, 112, 1, 1),
    one_wave(64, 32, 2, 1), one_wave(64, 48, 2, 1), one_wave(64, 64, 2, 1), one_wave(64, 80, 2, 1),
    one_wave(64, 96, 2, 1), one_wave(64, 112, 2, 1), one_wave(64, 128, 2, 1), one_wave(64, 144, 2, 1),
    one_wave(64, 120, 4, 1), one_wave(64, 40, 2, 1, 2), one_wave(64, 88, 4, 1, 2), overlapping(64, 168, 2, 1),
    swapped(one_wave(128, 96, 2, 1)), swapped(one_wave(64, 104, 2, 1)), swapped(pingpong(128, 104, 2, 1)),
    one_wave(128, 48, 1, 1, 4), one_wave(128, 72, 1, 4, 2), one_wave(128, 88, 2, 1, 2), one_wave(128, 88, 4, 1, 2),
    one_wave(128, 104, 2, 1, 2), one_wave(128, 64, 2, 1), one_wave(128, 112, 1, 1),
    one_wave(128, 80, 2, 1), one_wave(128, 96, 2, 1), one_wave(128, 112, 2, 1), one_wave(128, 128, 2, 1),
    one_wave(128, 160, 2, 1), one_wave(128, 128, 1, 1), one_wave(128, 192, 1, 1), one_wave(128, 224, 1, 1),
    one_wave(128, 256, 1, 1), pingpong(128, 112, 1, 1), pingpong(128, 128, 1, 1), pingpong(128, 144, 1, 1),
    pingpong(128, 128, 2, 1), pingpong(128, 168, 2, 1), pingpong(128, 176, 2, 1), overlapping(128, 192, 2, 1),
    overlapping(128, 224, 2, 1), overlapping(128, 240, 1, 1), kWide};
// These leave no registers for a bias or an addend.
constexpr Tiling kLargest[]{overlapping(256, 160, 1, 2), overlapping(256, 192, 1, 2), overlapping(256, 200, 1, 2)};
constexpr Tiling kGated[]{
    short_tile(16, 64), short_tile(16, 112), one_wave(64, 64, 1, 2), pingpong(64, 112, 1, 2),
    pingpong(128, 112, 1, 2), one_wave(128, 128, 2, 1), pingpong(128, 176, 2, 1), kWideStreamK};
constexpr Tiling kActivated[]{
    streaming(32, 16), streaming(40, 32), one_wave(64, 64, 1, 2), pingpong(64, 112, 1, 2),
    one_wave(64, 96, 2, 1), one_wave(128, 128, 2, 1), pingpong(128, 128, 2, 1), pingpong(128, 176, 2, 1)};
// A decode step's, up to 64 tokens.
constexpr Tiling kChained[]{
    streaming(32, 16), streaming(48, 16), streaming(64, 16), streaming(64, 16, 2), streaming(64, 16, 4),
    short_tile(16, 112), streaming(32, 32), streaming(48, 32), streaming(64, 32, 2), short_tile(32, 112),
    one_wave(64, 40, 1, 4), one_wave(64, 48, 1, 2), one_wave(64, 64, 1, 2), one_wave(64, 48, 1, 2, 4),
    pingpong(64, 112, 1, 2)};
constexpr Tiling kChainedGated[]{
    short_tile(16, 48), short_tile(16, 64), short_tile(16, 112), short_tile(32, 48), short_tile(32, 112),
    one_wave(64, 64, 1, 2), pingpong(64, 112, 1, 2)};
constexpr Tiling kNormed[]{
    streaming(32, 8), streaming(48, 8), streaming(64, 8), streaming(64, 8, 2), short_tile(8, 112)};
constexpr Tiling kNormedGated[]{short_tile(8, 48), short_tile(8, 64), short_tile(8, 112)};
constexpr Tiling kEightBit[]{
    streaming(32, 16), streaming(64, 16), streaming(64, 16, 2), streaming(48, 16, 4), short_tile(16, 112),
    paired(streaming(32, 32)), paired(streaming(40, 32)), paired(streaming(48, 32)), paired(streaming(56, 32)),
    paired(short_tile(32, 112)), streaming(32, 32, 2), streaming(64, 32, 2),
    one_wave(64, 32, 1, 1, 2), one_wave(64, 64, 1, 1, 2), one_wave(64, 48, 1, 1, 4), one_wave(64, 48, 1, 2),
    pingpong(64, 80, 1, 2), one_wave(64, 96, 2, 1), one_wave(128, 64, 2, 1), one_wave(128, 64, 1, 1, 2),
    one_wave(128, 128, 2, 1)};
constexpr Tiling kPromoted[]{
    cooperative(128, 112, 1, 2), cooperative(128, 128, 2, 1), cooperative(128, 176, 2, 1),
    cooperative(128, 192, 2, 1)};
constexpr Tiling kExact[]{
    pingpong(128, 112, 1, 2), pingpong(128, 112, 2, 1), pingpong(128, 128, 2, 1), pingpong(128, 192, 2, 1)};
constexpr Tiling kPromotedGated[]{
    paired(short_tile(32, 112)), kFourAbreast, one_wave(64, 96, 2, 1), cooperative(128, 128, 1, 2),
    cooperative(128, 128, 2, 1), cooperative(128, 192, 2, 1)};
constexpr Tiling kExperts[]{
    short_tile(16, 64), short_tile(16, 96), short_tile(32, 128), pingpong(64, 128, 1, 1), pingpong(128, 128, 1, 2),
    Tiling{}, Tiling{.cluster_n = 2}};
constexpr Tiling kChainedExperts[]{short_tile(8, 128), short_tile(16, 64), short_tile(16, 128), pingpong(64, 128, 1, 1)};
constexpr Tiling kGroupedK[]{pingpong(128, 128, 1, 2), kWide};
constexpr Tiling kWidened[]{
    widening(64, 8, 4, 4), widening(64, 8, 4, 4, 2), widening(192, 8, 3, 1, 2), widening(192, 8, 3, 1, 4),
    widening(64, 16, 4, 4), widening(64, 16, 4, 4, 2), widening(128, 16, 4, 2),
    widening(64, 32, 2, 2), widening(64, 32, 2, 2, 2), widening(192, 32, 3, 1), widening(192, 32, 3, 1, 2),
    widening(192, 32, 3, 1, 4), widening(64, 64, 2, 2), widening(64, 64, 2, 2, 2), widening(192, 64, 3, 1),
    broad(192, 64, 2), broad(192, 64, 4), broad(256, 64), broad(128, 96), broad(128, 96, 2), broad(192, 96), broad(128, 128),
    broad(128, 128, 2), broad(192, 128), broad(192, 128, 2), broad(256, 128), broad(128, 176),
    widening(128, 32, 2, 1), streamed(widening(64, 16, 4, 4)), streamed(widening(64, 32, 2, 2))};
constexpr Tiling kWidenedGated[]{
    widening(128, 8, 4, 4), widening(128, 16, 4, 4), widening(128, 16, 2, 2), widening(128, 32, 2, 2),
    widening(128, 64, 2, 2), broad(256, 64), broad(256, 96), broad(256, 128), streamed(widening(128, 32, 2, 2))};
constexpr Tiling kWidenedNormed[]{
    widening(64, 8, 4, 4), widening(64, 8, 4, 4, 2), widening(192, 8, 3, 1, 2), widening(192, 8, 3, 1, 4)};
constexpr Tiling kWidenedNormedGated[]{widening(128, 8, 4, 4)};
constexpr Tiling kWidenedExperts[]{
    widening(64, 8, 4, 4), widening(128, 8, 4, 2), widening(128, 16, 4, 2), widening(192, 32, 3, 1), broad(192, 64),
    broad(192, 128), broad(128, 176)};
constexpr Tiling kWidenedGatedExperts[]{
    widening(128, 8, 4, 4), widening(256, 8, 4, 2), widening(128, 16, 2, 2), widening(128, 32, 2, 2), broad(256, 64),
    broad(256, 128)};
constexpr Tiling kPromotedExperts[]{
    short_tile(16, 64), pingpong(64, 128, 1, 2), cooperative(128, 128, 1, 2), cooperative(128, 192, 1, 1)};
// clang-format on
constexpr Tiling kBackward[]{pingpong(128, 128, 2, 1), pingpong(128, 192, 2, 1), kWide};

// The formats that most checkpoints have: FP8, and int4 in groups of 128, whose scales GPTQ and AWQ keep in
// fp16. Then gpt-oss's experts.
std::vector<GemmProblem> widened_problems() {
  constexpr Packing kHalfScales{PackedFormat::int4, 128, DType::fp16};
  std::vector<GemmProblem> problems;
  for (GemmProblem problem :
       {GemmProblem{.b_dtype = DType::e4m3, .scaling = Scaling::block},
        GemmProblem{.packing = {PackedFormat::int4}}, GemmProblem{.packing = kHalfScales},
        GemmProblem{.dtype = DType::fp16, .packing = kHalfScales}}) {
    for (const Activation activation : {Activation::none, Activation::swiglu}) {
      problem.activation = activation;
      problems.insert(problems.end(), 3, problem);
      problems.rbegin()[0].experts = 1;
      problems.rbegin()[1].norm = problems.rbegin()[1].constant_b = true;
    }
  }
  for (const Activation activation : {Activation::none, Activation::swiglu, Activation::clamped_swiglu})
    problems.push_back(
        {.bias = true, .activation = activation, .experts = 1, .packing = {PackedFormat::mxfp4}});
  return problems;
}

// A swapped tile divides K although its clusters do not all fit the GPU at once.
bool splits_in_vain(const Tiling& tiling, const Task& task) {
  const GemmProblem& problem = task.problem;
  const i64 tiles =
      problem.batch * ceil_div<i64>(problem.m, tiling.cols) * ceil_div<i64>(problem.n, tiling.rows);
  return tiling.cluster_k > 1 && tiles > usual_cluster_capacity(task.usable_sms(), tiling.cluster_k);
}

// Each tile is for a range of token counts: it is mostly full, and short ones along M share their weights.
bool suits(const Tiling& tiling, const GemmProblem& problem) {
  const int tile_m = tiling.swapped ? tiling.cols : tiling.rows;
  if (tile_m > std::max<i64>(16, 2 * problem.m)) return false;
  if (problem.experts > 0 || is_widened(problem)) return true;
  if (tile_m < problem.m && tiling.cluster_m == 1 && (tile_m < 128 || is_scaled(problem))) return false;
  if (is_scaled(problem) || problem.activation != Activation::none || part_count(problem) > 1) return true;
  // With many tokens and few weights, the model prefers tiles that ask too much of the L2: those that divide
  // K in several rows of clusters, and small ones. They ran up to 17% behind cuBLAS, and at most 5% ahead.
  if (tiling.cluster_k > 1 && problem.m > std::max(256, tile_m * tiling.cluster_m)) return false;
  return problem.m <= 384 || (tile_m >= 128 && tiling.rows * tiling.cols > 128 * 64);
}

}  // namespace

std::vector<Tiling> precompiled_tilings(const Operands& operands) {
  std::vector<Tiling> tilings;
  const auto add = [&](Shapes shapes) {
    for (const Tiling& shape : shapes) tilings.push_back(with_most_stages(shape, operands, kHopperSmemBytes));
  };
  const bool gated = operands.epilogue.columns_in() > 1;
  if (operands.widened()) {
    if (operands.expert_slots > 0) {
      add(gated ? Shapes(kWidenedGatedExperts) : kWidenedExperts);
    } else if (operands.norm) {
      add(gated ? Shapes(kWidenedNormedGated) : kWidenedNormed);
    } else {
      add(gated ? Shapes(kWidenedGated) : kWidened);
    }
    // The formats share these lists, and FP8 takes more room. Its tallest tiles then stream badly.
    std::erase_if(tilings, [&](const Tiling& tiling) {
      const KernelSpec spec{tiling, operands};
      const bool is_shallow = !operands.b.packed() && operands.expert_slots == 0 && tiling.cols <= kMmaRows &&
                              tiling.rows > 128 && tiling.tile_k == kScaleBlock;
      return tiling.stages < 3 || is_shallow ||
             loop_registers(spec, geometry_of(spec)) > most_loop_registers(tiling, operands);
    });
  } else if (operands.expert_slots > 0 && operands.a_major_m) {
    add(kGroupedK);
  } else if (operands.expert_slots > 0 && operands.constant_b) {
    add(kChainedExperts);
  } else if (operands.expert_slots > 0) {
    add(operands.promoted ? Shapes(kPromotedExperts) : kExperts);
    if (gated && !operands.a.scaled()) add({&kTrimmed, 1});
  } else if (operands.promoted && gated) {
    add(kPromotedGated);
  } else if (operands.b.scaled()) {
    add(kEightBit);
    add(operands.promoted ? Shapes(kPromoted) : kExact);
  } else if (operands.a_major_m || operands.b_major_n) {
    add(kBackward);
  } else if (operands.norm) {
    add(gated ? Shapes(kNormedGated) : kNormed);
  } else if (operands.constant_b) {
    add(gated ? Shapes(kChainedGated) : kChained);
  } else if (gated) {
    add(kGated);
  } else {
    add(operands.epilogue.activation == Nonlinearity::none ? Shapes(kForward) : kActivated);
    if (operands.epilogue.registers() == 0 && operands.epilogue.activation == Nonlinearity::none)
      add(kLargest);
  }
  return tilings;
}

std::vector<GemmProblem> precompiled_problems() {
  constexpr Activation kSwiglu = Activation::swiglu;
  std::vector<GemmProblem> problems{{.dtype = DType::int8},
                                    {.layout = Layout::nn, .experts = 1},
                                    {.layout = Layout::nn, .bias = true, .experts = 1}};
  for (const DType dtype : {DType::bf16, DType::fp16}) {
    problems.insert(problems.end(), {{.dtype = dtype},
                                     {.dtype = dtype, .bias = true, .addend = true},
                                     {.dtype = dtype, .activation = kSwiglu},
                                     {.dtype = dtype, .layout = Layout::nn},
                                     {.dtype = dtype, .layout = Layout::tn},
                                     {.dtype = dtype, .experts = 1},
                                     {.dtype = dtype, .activation = kSwiglu, .experts = 1},
                                     {.dtype = dtype, .experts = 1, .constant_b = true},
                                     {.dtype = dtype, .layout = Layout::tn, .grouped_k = true}});
    for (const auto activation :
         {Activation::relu, Activation::gelu, Activation::gelu_tanh, Activation::silu})
      problems.push_back({.dtype = dtype, .bias = true, .activation = activation});
    problems.push_back({.dtype = dtype, .activation = Activation::geglu});
    for (const auto activation : {Activation::none, kSwiglu, Activation::geglu}) {
      for (const bool norm : {false, true})
        problems.push_back({.dtype = dtype,
                            .bias = !is_gated(activation),
                            .activation = activation,
                            .norm = norm,
                            .constant_b = true});
    }
  }
  for (const Scaling scaling : {Scaling::row, Scaling::block}) {
    problems.insert(problems.end(),
                    {{.dtype = DType::e4m3, .scaling = scaling},
                     {.dtype = DType::e4m3, .activation = kSwiglu, .scaling = scaling},
                     {.dtype = DType::e4m3, .scaling = scaling, .experts = 1},
                     {.dtype = DType::e4m3, .activation = kSwiglu, .scaling = scaling, .experts = 1}});
  }
  std::ranges::copy(widened_problems(), std::back_inserter(problems));
  return problems;
}

std::vector<KernelSpec> precompiled_kernels() {
  std::vector<KernelSpec> specs;
  for (const GemmProblem& problem : precompiled_problems()) {
    const Operands operands = operands_of(problem);
    for (const Tiling& tiling : precompiled_tilings(operands)) specs.push_back({tiling, operands});
  }
  return specs;
}

std::vector<GemmConfig> precompiled_configs(const Task& task, Range range) {
  std::vector<GemmConfig> configs;
  if (why_not_native(task)) return configs;
  for (const Tiling& tiling : precompiled_tilings(operands_of(task.problem))) {
    if (is_widened(task.problem) && splits_in_vain(tiling, task)) continue;
    if (range == Range::suited && !suits(tiling, task.problem)) continue;
    if (const GemmConfig config = usual_config(tiling, task); fits(config, task)) configs.push_back(config);
  }
  return configs;
}

}  // namespace warpwright::gemm
