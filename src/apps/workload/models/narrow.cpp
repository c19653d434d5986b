#include "apps/workload/models/narrow.hpp"

#include <algorithm>
#include <utility>

#include "apps/workload/collector.hpp"
#include "ops/gemm/problem.hpp"
#include "ops/packing.hpp"

namespace warpwright {

std::optional<ExpertFormat> served_format(const NarrowWeight& weight, std::int64_t depth) {
  Packing packing = weight.packing;
  if (!is_packed(packing)) {
    if (depth % 16 != 0) return std::nullopt;
    return ExpertFormat{.fp8 = true, .scaling = weight.scaling};
  }
  if (packing.group <= 0 || packing.group > depth) packing.group = depth;
  const std::int64_t group = packing.group;
  const bool is_read = group == 32 || group == 64 || group % 128 == 0 || group == depth;
  if (!is_read || depth % group != 0 || depth % 8 != 0) return std::nullopt;
  return ExpertFormat{.packing = canonical(packing)};
}

GemmProblem narrow_product(GemmProblem wide, const ExpertFormat& format, bool casts) {
  wide.packing = format.packing;
  if (!format.fp8) return wide;
  wide.b_dtype = DType::e4m3;
  wide.scaling = format.scaling;
  if (casts) {
    wide.out_dtype = std::exchange(wide.dtype, DType::e4m3);
    if (wide.scaling == Scaling::tensor) wide.scaling = Scaling::row;
  }
  return wide;
}

std::vector<GemmProblem> slab_gradients(const GemmProblem& wide) {
  // As `slab_rows` in the Python package cuts them.
  constexpr std::int64_t kMostWeights = std::int64_t{1} << 25;
  const std::int64_t room = wide.experts > 0 ? 2 * wide.m * wide.k : 0;
  const std::int64_t count =
      ceil_div(std::max<std::int64_t>(wide.experts, 1) * wide.n * wide.k, std::max(kMostWeights, room));
  const std::int64_t step = wide.n >= count * kScaleBlock ? kScaleBlock : kStripRows;
  const std::int64_t height = ceil_div(wide.n, count * step) * step;
  std::vector<GemmProblem> slabs;
  // The first, the second and the last stand for all.
  for (const std::int64_t start : {std::int64_t{0}, height, (wide.n - 1) / height * height}) {
    if (start >= wide.n) continue;
    GemmProblem& slab = slabs.emplace_back(input_gradient(wide));
    slab.k = std::min(height, wide.n - start);
    slab.a.row = wide.n;
    slab.addend = start > 0 && wide.experts == 0;
  }
  return slabs;
}

std::vector<AcceleratedCall> narrow_calls(const Linear& linear, const NarrowWeight& weight,
                                          const GemmProblem& wide, const ShapeOptions& options) {
  const auto format = served_format(weight, wide.k);
  if (!format || wide.batch != 1) return {};
  std::vector<AcceleratedCall> calls;
  for (const std::int64_t width : linear.module_widths(options.tp)) {
    GemmProblem module = wide;
    module.n = width;
    calls.push_back(
        {.name = linear.name + " (as called)",
         .problem = narrow_product(module, *format,
                                   weight.casts && !options.batch_invariant && module.m > kMostUncastRows),
         .is_final = true});
    if (!options.training) continue;
    for (const GemmProblem& slab : slab_gradients(module))
      calls.push_back({.name = linear.name + " dgrad (as called)", .problem = slab, .is_final = true});
  }
  return calls;
}

}  // namespace warpwright
