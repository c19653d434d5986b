// The passes between a training step's products. There is nothing to tune.
#pragma once

#include <array>
#include <variant>

#include "kernels/training/params.hpp"
#include "ops/host_testbed.hpp"
#include "ops/operation.hpp"

namespace warpwright::training {

inline constexpr std::array kGateNonlinearities{gemm::Nonlinearity::silu, gemm::Nonlinearity::gelu_tanh,
                                                gemm::Nonlinearity::clamped_silu};

enum class Pass : std::uint8_t { norm, rope, gate, loss, cast, gate_cast, scale, embedding };

struct Problem {
  Pass pass = Pass::norm;
  bool gradient = false;  // the loss then gives both, and a cast has scales by rows, not by tiles
  int rows = 0;
  int width = 0;  // of the result, or for RoPE of a head
  DType dtype = DType::bf16;
  // Beyond Llama's: a norm's input has 32 bits; RoPE has norms, and half as many angles of 32 bits; the gate
  // is interleaved, with factors; the loss has a cap and gaps; a cast reads two parts of 32 bits; an
  // embedding has 32 bits, and a row for padding.
  bool extras = false;
  gemm::Nonlinearity nonlinearity = gemm::Nonlinearity::silu;
};

// RoPE's heads, as in Llama 3.1 8B.
inline constexpr std::array kTestedHeads{32, 8, 8};

class Testbed final : public ops::HostTestbed {
 public:
  Testbed(const Problem& problem, const gpu::Device& device, measure::Purpose purpose, Stream stream);

  measure::Candidate planned(const PlanOptions& options) override;

 private:
  using Params =
      std::variant<NormParams, RopeParams, GateParams, LossParams, CastParams, ScaleParams, EmbeddingParams>;
  using Placed = std::function<Params(std::byte*)>;  // in that block

  // An array with its type. One that is not `wanted` is absent.
  struct Typed {
    Array array;
    DType dtype = DType::fp32;

    [[nodiscard]] training::Array in(std::byte* block) const;
    [[nodiscard]] float* floats_in(std::byte* block) const { return static_cast<float*>(in(block).data); }
  };

  Typed input(std::int64_t count, DType dtype, bool wanted = true, float deviation = 1);
  Typed output(const char* name, std::int64_t count, DType dtype, bool wanted = true);
  Typed input_or_output(bool is_input, const char* name, std::int64_t count);

  Placed add_norm();
  Placed add_rope();
  Placed add_gate();
  Placed add_loss();
  std::function<Cast(std::byte*)> add_cast_result(std::int64_t rows, std::int64_t columns);
  Placed add_cast();
  Placed add_gate_cast();
  Placed add_scale();
  Placed add_embedding();

  Problem problem_;
  Placed placed_;
};

struct Op {
  using Problem = training::Problem;
  using Testbed = training::Testbed;
  static constexpr std::string_view kName = "training";

  static std::string describe(const Problem& problem);
  static ops::Cost cost(const Problem& problem);
  static std::vector<gpu::KernelSource> shipped_kernels();
  static std::vector<Problem> shipped_problems();
  static std::vector<Problem> benchmark_problems();
};

}  // namespace warpwright::training
