// Packs, unpacks and widens 4-bit weights. There is nothing to tune.
#pragma once

#include "ops/host_testbed.hpp"
#include "ops/operation.hpp"
#include "warpwright/pack.hpp"

namespace warpwright::pack {

// A weight, and the one call on it that is checked or timed.
struct Call {
  enum class Kind : std::uint8_t { pack, unpack, widen };

  Kind kind = Kind::pack;
  PackProblem problem;
  bool zeros = false;
  std::int64_t first_row = 0;  // all from here on are widened
  DType dtype = DType::bf16;   // that they are widened to
};

// Random codes. Results must match the host's reference bit for bit.
class Testbed final : public ops::HostTestbed {
 public:
  Testbed(const Call& call, const gpu::Device& device, measure::Purpose purpose, Stream stream);

  measure::Candidate planned(const PlanOptions& options) override;

 private:
  Array add_bytes(std::int64_t count, int most);

  template <class Data>
  [[nodiscard]] FourBitArrays<Data> arrays(std::byte* block) const {
    return {codes_.in(block), scales_.in(block), call_.zeros ? zeros_.in(block) : nullptr};
  }

  Call call_;
  Array codes_, scales_, zeros_, packed_, wide_;
};

struct Op {
  using Problem = Call;
  using Testbed = pack::Testbed;
  static constexpr std::string_view kName = "pack";

  static std::string describe(const Problem& call);
  static ops::Cost cost(const Problem& call);
  static std::vector<gpu::KernelSource> shipped_kernels();
  static std::vector<Problem> shipped_problems();
  static std::vector<Problem> benchmark_problems();
};

}  // namespace warpwright::pack
