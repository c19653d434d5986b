#include "ops/pack/op.hpp"

#include "gpu/kernel.hpp"
#include "kernels/pack/params.hpp"
#include "ops/kernel_source.hpp"
#include "ops/pack/problem.hpp"

namespace warpwright {
namespace pack {
namespace {

gpu::KernelSource kernel_source(Call::Kind kind) {
  if (kind == Call::Kind::widen)
    return ops::kernel_source("pack", "warpwright_widen", "kThreads", "widen_rows");
  if (kind == Call::Kind::pack)
    return ops::kernel_source("pack", "warpwright_pack", "kThreads", "pack_chunk");
  return ops::kernel_source("pack", "warpwright_unpack", "kThreads", "unpack_chunk");
}

u8* bytes_at(const void* address) { return static_cast<u8*>(const_cast<void*>(address)); }

// The kernels share one `Params`, and none writes to what it is given as const.
template <class Data = void>
Params params_of(const PackProblem& problem, const void* packed, const FourBitArrays<Data>& arrays = {}) {
  const PackedLayout layout = layout_of(problem);
  return {.packed = bytes_at(packed),
          .codes = bytes_at(arrays.codes),
          .scales = bytes_at(arrays.scales),
          .zeros = bytes_at(arrays.zeros),
          .matrix_bytes = layout.matrix_bytes(problem.n, problem.k),
          .strip_bytes = layout.strip_bytes(problem.k),
          .n = static_cast<int>(problem.n),
          .k = static_cast<int>(problem.k),
          .group = static_cast<int>(group_of(problem)),
          .format = layout.format};
}

}  // namespace

std::string Op::describe(const Call& call) {
  constexpr std::array kVerbs{"pack", "unpack", "widen"};
  const auto& [n, k, batch, packing] = call.problem;
  return fmt::format("{} {}x{}x{} {}{}", kVerbs.at(fmt::underlying(call.kind)), batch, n, k,
                     warpwright::describe(packing),
                     call.kind == Call::Kind::widen ? fmt::format(" to {}", name(call.dtype)) : "");
}

ops::Cost Op::cost(const Call& call) {
  const i64 packed = packed_bytes(call.problem);
  const i64 other = call.kind == Call::Kind::widen ? 2 * weight_count(call.problem) : packed;
  return {.bytes = static_cast<double>(packed + other)};
}

std::vector<gpu::KernelSource> Op::shipped_kernels() {
  return {kernel_source(Call::Kind::pack), kernel_source(Call::Kind::unpack),
          kernel_source(Call::Kind::widen)};
}

std::vector<Call> Op::shipped_problems() {
  std::vector<Call> calls;
  for (const Call::Kind kind : {Call::Kind::pack, Call::Kind::unpack, Call::Kind::widen}) {
    calls.push_back({kind, {37, 384}, true});
    calls.push_back({kind, {50, 160, 3, {PackedFormat::mxfp4}}, false, 16, DType::fp16});
  }
  return calls;
}

std::vector<Call> Op::benchmark_problems() {
  return {{Call::Kind::pack, {4096, 4096}},
          {Call::Kind::widen, {4096, 4096}},
          {Call::Kind::widen, {2880, 2880, 2, {PackedFormat::mxfp4}}}};
}

}  // namespace pack

struct PackPlan::State {
  PackProblem problem;
  int device;
  gpu::Kernel packer, unpacker, widener;

  // A block takes `depth` of K in one strip.
  void launch(const gpu::Kernel& kernel, i64 rows, i64 depth, const pack::Params& params,
              Stream stream) const {
    if (pack::weight_count(problem) == 0 || rows == 0) return;
    const gpu::DeviceScope scope(device);
    kernel.launch({.blocks = {static_cast<unsigned>(ceil_div(problem.k, depth)),
                              static_cast<unsigned>(ceil_div<i64>(rows, kStripRows)),
                              static_cast<unsigned>(problem.batch)},
                   .threads = pack::kThreads},
                  params, stream);
  }
};

PackPlan::PackPlan(const PackProblem& problem, const PlanOptions& options) {
  pack::validate(problem);
  const gpu::Device& device = ops::require_hopper("packing", options.device);
  const auto kernel = [&](pack::Call::Kind kind) { return gpu::Kernel(device, pack::kernel_source(kind)); };
  state_ = std::make_shared<State>(State{problem, options.device, kernel(pack::Call::Kind::pack),
                                         kernel(pack::Call::Kind::unpack), kernel(pack::Call::Kind::widen)});
}

std::size_t PackPlan::packed_bytes() const { return pack::packed_bytes(state_->problem); }

void PackPlan::pack(const FourBitArrays<const void>& from, void* packed, Stream stream) const {
  const PackProblem& problem = state_->problem;
  pack::validate(problem, from, packed);
  state_->launch(state_->packer, problem.n, pack::layout_of(problem).chunk_depth(),
                 pack::params_of(problem, packed, from), stream);
}

void PackPlan::unpack(const void* packed, const FourBitArrays<void>& to, Stream stream) const {
  const PackProblem& problem = state_->problem;
  pack::validate(problem, to, packed);
  state_->launch(state_->unpacker, problem.n, pack::layout_of(problem).chunk_depth(),
                 pack::params_of(problem, packed, to), stream);
}

void PackPlan::widen(const void* packed, std::int64_t first_row, std::int64_t rows, DType dtype, void* to,
                     Stream stream) const {
  const PackProblem& problem = state_->problem;
  pack::validate_widening(problem, first_row, rows, dtype);
  if (pack::weight_count(problem) == 0 || rows == 0) return;
  ops::require_aligned("packed", packed, 16);
  ops::require_aligned("the widened weight", to, 16);
  pack::Params params = pack::params_of(problem, packed);
  params.wide = static_cast<u16*>(to);
  params.first_row = static_cast<int>(first_row);
  params.rows = static_cast<int>(rows);
  params.wide_type = element_of(dtype);
  state_->launch(state_->widener, rows, pack::kWidenedDepth, params, stream);
}

}  // namespace warpwright
