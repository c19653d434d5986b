#include <random>

#include "ops/pack/op.hpp"
#include "ops/pack/reference.hpp"

namespace warpwright::pack {

Testbed::Testbed(const Call& call, const gpu::Device& device, measure::Purpose purpose, Stream stream)
    : call_(call) {
  const PackProblem& problem = call.problem;
  const i64 rows = problem.n - call.first_row;
  codes_ = add_bytes(weight_count(problem) / 2, 255);
  scales_ = layout_of(problem).has_zeros() ? add_normal(scale_count(problem), problem.packing.scale_dtype)
                                           : add_bytes(scale_count(problem), 140);
  zeros_ = add_bytes(scale_count(problem), 15);
  packed_ = add_array(packed_bytes(problem), 1);
  if (call.kind == Call::Kind::widen)
    wide_ = add_array(problem.batch * rows * round_up<i64>(problem.k, 8), 2);
  if (call.kind != Call::Kind::pack)
    pack_on_host(problem, arrays<const void>(initial()), packed_.in(initial()));
  if (call.kind == Call::Kind::unpack)
    std::fill(initial(), packed_.in<std::byte>(initial()), std::byte{0xFF});
  const auto reference = [&](std::byte* block) {
    switch (call.kind) {
      case Call::Kind::pack:
        return pack_on_host(problem, arrays<const void>(block), packed_.in(block));
      case Call::Kind::unpack:
        return unpack_on_host(problem, packed_.in(block), arrays<void>(block));
      case Call::Kind::widen:
        return widen_on_host(problem, packed_.in(block), call.first_row, rows, call.dtype, wide_.in(block));
    }
  };
  start(reference, device, purpose, stream);
}

Testbed::Array Testbed::add_bytes(std::int64_t count, int most) {
  const Array array = add_array(count, 1);
  std::mt19937 random(array.offset);
  std::generate_n(array.in<u8>(initial()), count,
                  [&] { return std::uniform_int_distribution(0, most)(random); });
  return array;
}

measure::Candidate Testbed::planned(const PlanOptions& options) {
  const PackPlan plan(call_.problem, options);
  return measure::ready_candidate("pack", [this, plan](int index, Stream stream) {
    std::byte* data = block(index);
    switch (call_.kind) {
      case Call::Kind::pack:
        return plan.pack(arrays<const void>(data), packed_.in(data), stream);
      case Call::Kind::unpack:
        return plan.unpack(packed_.in(data), arrays<void>(data), stream);
      case Call::Kind::widen:
        return plan.widen(packed_.in(data), call_.first_row, call_.problem.n - call_.first_row, call_.dtype,
                          wide_.in(data), stream);
    }
  });
}

}  // namespace warpwright::pack
