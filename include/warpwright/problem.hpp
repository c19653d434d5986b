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
/// gives silu(gate) * up: D and C then have n / 2 columns. `geglu` is the same with gelu_tanh.
/// `clamped_swiglu` is gpt-oss's: g sigmoid(1.702 g) (u + 1), where g = min(gate, 7) and u = clamp(up, -7,
/// 7).
enum class Activation : std::uint8_t { none, relu, gelu, gelu_tanh, silu, swiglu, geglu, clamped_swiglu };

/// What shares one fp32 scale in a product of 8-bit values. Blocks at the edges may be smaller.
enum class Scaling : std::uint8_t {
  tensor,  ///< each matrix
  row,     ///< each row of A, and each stored row of B
  block,   ///< each 1 x 128 of A, and each 128 x 128 of B
};

enum class PackedFormat : std::uint8_t {
  none,
  int4,   ///< (code - zero) * scale
  mxfp4,  ///< e2m1(code) * 2^(scale - 127), with a scale for each 32 of a row
};

/// The kind of a 4-bit weight, which `PackPlan` has put in the order that the kernels read.
struct Packing {
  PackedFormat format = PackedFormat::none;
  /// For int4, how many of a row's weights share a scale: 32, 64, a multiple of 128, or 0 for all.
  std::int64_t group = 128;
  DType scale_dtype = DType::bf16;  ///< for int4: bf16 or fp16

  bool operator==(const Packing&) const = default;
};

/// Distances in elements. An unset one means packed.
struct Strides {
  std::optional<std::int64_t> row;    ///< between stored rows: the leading dimension
  std::optional<std::int64_t> batch;  ///< between matrices; 0 repeats one input matrix

  bool operator==(const Strides&) const = default;
};

/// D = activation(alpha * A * B + bias) + beta * C, summed in fp32. C and D are row-major.
/// 8-bit operands need layout `nt`, and stand for their values times their scales.
/// A 16-bit A may meet a B of e4m3 or of 4 bits, in layout `nt`. Our kernels then widen each weight to A's
/// type, with at most one rounding.
struct GemmProblem {
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  std::int64_t batch = 1;
  DType dtype = DType::bf16;     ///< of A and B
  std::optional<DType> b_dtype;  ///< of B, where it is the other FP8 type, or e4m3 beside a 16-bit A
  /// Of D, C and the bias: `dtype` (the default) or fp32. For 8-bit inputs, bf16 (the default), fp16 or fp32.
  std::optional<DType> out_dtype;
  Layout layout = Layout::nt;
  bool bias = false;    ///< a vector of n values is added to every row. Each expert has its own
  bool addend = false;  ///< C is given
  Activation activation = Activation::none;
  /// The widths of two or three separately stored matrices that act as one B, side by side. They add up to n
  /// and share B's row stride. Needs a transposed B and a batch of one. All zero: B is one matrix.
  std::array<std::int64_t, 3> parts{};
  Scaling scaling = Scaling::tensor;  ///< of the operands that have 8 bits
  /// Leaves FP8 sums in the tensor cores, which keep about 14 bits, for all of K. Block scales rule it out.
  bool fast_accumulation = false;
  /// If not 0, B is that many matrices, `b.batch` apart, and each multiplies its own run of A's rows: see
  /// `GemmArguments::ends`. Needs layout `nt` or `nn`, a batch of one, and no addend or parts.
  std::int64_t experts = 0;
  Strides a, b, c, d;
  /// A's rows go through `GemmArguments::norm` first. Only our kernels fold this in: in 16 bits, for layout
  /// `nt`, a batch of one, and a k that is a multiple of 8 up to 8192 for one row, 4096 for two, or 2048 for
  /// three or four. Such kernels ship with `constant_b`, with no activation or an unbiased gated one. Others
  /// are compiled.
  bool norm = false;
  /// Promises that B, its scales and the norm's weight are settled: since they were written, the stream has
  /// had an ordinary kernel, a copy, or the start of a graph. This library's launches do not count, as they
  /// overlap their predecessors. A linear layer of up to 64 rows of 16 bits then loads them while the
  /// previous kernel ends. So do experts of up to 256 rows with no activation, and the promise then covers
  /// `ends` too.
  bool constant_b = false;
  /// B, or each of its parts, is packed, and has no strides. If one B holds gates and up weights, each number
  /// a multiple of 16.
  Packing packing;
  /// The batch divides K: A and B are single matrices, and matrix i of D sums over the run of K that ends at
  /// `GemmArguments::ends[i]`. That is the weight gradient of experts. Needs layout `tn` and 16 bits.
  bool grouped_k = false;

  bool operator==(const GemmProblem&) const = default;
};

}  // namespace warpwright
