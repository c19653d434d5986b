// What a matrix product is: sizes, types and strides, with no pointers.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

namespace warpwright {

/// `tf32` is fp32 storage multiplied at TF32 precision. It and `fp32` inputs go to cuBLASLt alone.
enum class DType : std::uint8_t { bf16, fp16, fp32, tf32, e4m3, e5m2, int8 };

/// Two letters for row-major A (m x k) and B (k x n); `t` means stored transposed.
/// A linear layer's forward product is `nt`, its input gradient `nn` and its weight gradient `tn`.
enum class Layout : std::uint8_t { nn, nt, tn, tt };

/// `swiglu` takes the first half of the product's columns as gates and the second as up projections, and
/// gives silu(gate) * up: D and C then have n / 2 columns.
enum class Activation : std::uint8_t { none, relu, gelu, gelu_tanh, silu, swiglu };

/// Distances in elements. An unset one means packed.
struct Strides {
  std::optional<std::int64_t> row;    ///< between stored rows: the leading dimension
  std::optional<std::int64_t> batch;  ///< between matrices; 0 repeats one input matrix

  bool operator==(const Strides&) const = default;
};

/// D = activation(alpha * A * B + bias) + beta * C, summed in fp32. C and D are row-major.
struct GemmProblem {
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  std::int64_t batch = 1;
  DType dtype = DType::bf16;       ///< of A and B
  std::optional<DType> out_dtype;  ///< of D, C and the bias: `dtype` (the default) or fp32
  Layout layout = Layout::nt;
  bool bias = false;    ///< a vector of n values is added to every row
  bool addend = false;  ///< C is given
  Activation activation = Activation::none;
  /// The widths of two or three separately stored matrices that act as one B, side by side. They add up to n
  /// and share B's row stride. Needs a transposed B and a batch of one. All zero: B is one matrix.
  std::array<std::int64_t, 3> parts{};
  Strides a, b, c, d;

  bool operator==(const GemmProblem&) const = default;
};

}  // namespace warpwright
