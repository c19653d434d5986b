// The reference for the GEMM kernel, in double precision. It shares no arithmetic with it.
#pragma once

#include "kernels/ptx/convert.cuh"
#include "kernels/util/params.hpp"

namespace warpwright::util {

WW_DEVICE double activate_exactly(gemm::Nonlinearity nonlinearity, double x) {
  switch (nonlinearity) {
    case gemm::Nonlinearity::none:
      return x;
    case gemm::Nonlinearity::relu:
      return x < 0 ? 0 : x;
    case gemm::Nonlinearity::gelu:
      return x / 2 * (1 + erf(x / sqrt(2.0)));
    case gemm::Nonlinearity::gelu_tanh:
      return x / 2 * (1 + tanh(sqrt(2 / 3.141592653589793) * (x + 0.044715 * x * x * x)));
    case gemm::Nonlinearity::clamped_silu:
      return lesser(x, 7.0) / (1 + exp(-1.702 * lesser(x, 7.0)));
    default:
      return x / (1 + exp(-x));
  }
}

WW_DEVICE float packed_weight(const ReferenceParams& params, i64 batch, i64 n, i64 k) {
  const PackedLayout layout{params.b_format};
  const u8* chunk =
      static_cast<const u8*>(params.b.data) + batch * params.b.batch_stride + layout.chunk_at(n, k, params.k);
  const int row = n % kStripRows;
  const int at = k % layout.chunk_depth();
  const int code = layout.code_in(*reinterpret_cast<const u32*>(chunk + layout.word_at(row, at)), row, at);
  const u8* scale = chunk + layout.scale_at(row, at);
  if (!layout.has_zeros()) {
    const int halves = 0xC8643210 >> code % 8 * 4 & 15;
    return ldexpf(static_cast<float>(code < 8 ? halves : -halves), *scale - 128);
  }
  const int zero = chunk[layout.zeros_at(row)] >> at / layout.format.scale.depth * 4 & 15;
  return static_cast<float>(code - zero) * ptx::load_element(layout.format.scale.element, scale, 0);
}

// As the tensor cores get it: beside a 16-bit A, in A's type.
WW_DEVICE double weight(const ReferenceParams& params, i64 batch, i64 n, i64 k) {
  const i64 start = n >= params.part_starts[1] && params.part_starts[1] > 0 ? params.part_starts[1]
                    : n >= params.part_starts[0]                            ? params.part_starts[0]
                                                                            : 0;
  double value = params.b_format.packed()
                     ? packed_weight(params, batch, n - start % kStripRows, k)
                     : ptx::load_element(params.b.type, params.b.data, params.b.index(batch, k, n));
  if (params.b_scales.data != nullptr) {
    const i64 row = (n - start) / params.b_scale_rows + start / params.b_scale_rows;
    value *= *params.b_scales.at(batch, row, k / kScaleBlock);
  }
  if (bits(params.a.type) != 16) return value;
  u16 rounded;
  ptx::store_element(params.a.type, &rounded, 0, static_cast<float>(value));
  return params.a.type == Element::bf16 ? ptx::widen<Element::bf16>(rounded)
                                        : ptx::widen<Element::fp16>(rounded);
}

// A block computes 64 x 64 values at a time, and a thread 4 x 4 of them, 16 apart.
WW_DEVICE void reference(const ReferenceParams& params) {
  constexpr int kTile = kReferenceTile;
  constexpr int kTileK = 16;
  __shared__ double a[kTileK][kTile + 1];
  __shared__ double b[kTileK][kTile + 1];
  const Extents& out = params.extents;
  const i64 tiles_m = ceil_div<i64>(out.rows, kTile);
  const i64 tiles_n = ceil_div<i64>(out.columns, kTile);
  const int y = threadIdx.x / 16;
  const int x = threadIdx.x % 16;

  for (i64 tile = blockIdx.x; tile < out.batch * tiles_m * tiles_n; tile += gridDim.x) {
    const i64 batch = tile / tiles_m / tiles_n;
    const i64 m0 = tile % tiles_m * kTile;
    const i64 n0 = tile / tiles_m % tiles_n * kTile;
    const auto at = [&](const View& view, i64 row, i64 column) -> double {
      return ptx::load_element(view.type, view.data, view.index(batch, row, column));
    };
    const auto scale = [&](const gemm::ScaleGrid& scales, i64 row, i64 k) -> double {
      return scales.data == nullptr ? 1 : *scales.at(batch, row, k / kScaleBlock);
    };
    for (int half = 0; half < params.epilogue.columns_in(); ++half) {
      double acc[4][4] = {};
      for (i64 k0 = 0; k0 < params.k; k0 += kTileK) {
        for (int i = y; i < kTile; i += 16) {
          const i64 k = k0 + x;
          const i64 n = half * out.columns + n0 + i;
          a[x][i] = b[x][i] = 0;
          if (k < params.k && m0 + i < out.rows)
            a[x][i] = at(params.a, m0 + i, k) * scale(params.a_scales, m0 + i, k);
          if (k < params.k && n0 + i < out.columns) b[x][i] = weight(params, batch, n, k);
        }
        __syncthreads();
        for (int k = 0; k < kTileK; ++k) {
#pragma unroll
          for (int i = 0; i < 16; ++i) acc[i / 4][i % 4] += a[k][y + i / 4 * 16] * b[k][x + i % 4 * 16];
        }
        __syncthreads();
      }
#pragma unroll 1
      for (int i = 0; i < 16; ++i) {
        const i64 m = m0 + y + i / 4 * 16;
        const i64 n = n0 + x + i % 4 * 16;
        if (m >= out.rows || n >= out.columns) continue;
        float& result = params.out[(batch * out.rows + m) * out.columns + n];
        double value = acc[i / 4][i % 4];
        const gemm::EpilogueSpec epilogue = params.epilogue;  // indexing `params` would move it to the stack
#pragma unroll 1
        for (const gemm::Step step : epilogue.steps) {
          using enum gemm::Step;
          if (step == alpha || step == alpha_bias) value *= params.alpha;
          if (step == alpha_bias && params.bias != nullptr)
            value += ptx::load_element(params.addend.type, params.bias, half * out.columns + n);
          const bool holds_gates = step == gate && half == 0;  // they wait in the output for the second half
          if (step == activate || holds_gates) value = activate_exactly(epilogue.activation, value);
          if (holds_gates) break;
          if (step == gate && epilogue.activation == gemm::Nonlinearity::clamped_silu)
            value = greater(lesser(value, 7.0), -7.0) + 1;
          if (step == gate) value *= result;
          if (step == add && params.addend.data != nullptr) value += params.beta * at(params.addend, m, n);
        }
        result = static_cast<float>(value);
      }
    }
  }
}

}  // namespace warpwright::util
