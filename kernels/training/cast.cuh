// Casts a matrix to e4m3 with block scales, both as it lies and transposed, from one read.
//
// A block takes a tile of 128 x 128, and a thread holds 8 x 8 of it. So a thread has eight neighbours along
// either axis, and the transposed bytes need only be gathered into whole rows, through shared memory.
#pragma once

#include "kernels/training/vectors.cuh"

namespace warpwright::training {

constexpr int kSide = kScaleBlock / kVector;  // of the square of threads
static_assert(kSide * kSide == kThreads);

// As integers these order as the magnitudes do, with NaN above infinity.
WW_DEVICE u32 magnitude_of(float value) { return __float_as_uint(value) & 0x7FFFFFFF; }

// Over the half of a warp that shares rows.
WW_DEVICE u32 greatest_along_rows(u32 magnitude) {
#pragma unroll
  for (int lanes = kSide / 2; lanes > 0; lanes /= 2)
    magnitude = greater(magnitude, __shfl_xor_sync(~0U, magnitude, lanes));
  return magnitude;
}

// The scale of a group with this greatest magnitude, as `quantize` has it. Gives the factor for its values.
WW_DEVICE float factor_for(u32 magnitude, float* scale) {
  constexpr float kLeast = 1.17549435e-38F;
  const float greatest = __uint_as_float(magnitude);
  const float found = magnitude >= 0x7F800000 ? __uint_as_float(0x7FFFFFFF) : fmaxf(greatest / 448, kLeast);
  if (scale != nullptr) *scale = found;
  return greatest < kLeast ? 0 : 1 / found;
}

WW_DEVICE uint2 as_bytes(const Floats& values) {
  const auto pair = [&](int i) -> u32 {
    return ptx::pack_bytes<Element::e4m3>(values.at[i], values.at[i + 1]);
  };
  return {pair(0) | pair(2) << 16, pair(4) | pair(6) << 16};
}

// Null unless this row has a scale to store in this block of its columns.
WW_DEVICE float* scale_of(const Cast& cast, i64 row, int rows, u32 block, bool is_stored_here) {
  if (!is_stored_here || row >= rows || (cast.by_tile && row % kScaleBlock != 0)) return nullptr;
  return cast.scales + (cast.by_tile ? row / kScaleBlock : row) * cast.scale_row_stride +
         block * cast.scale_k_stride;
}

WW_DEVICE void cast(const CastParams& params) {
  __shared__ u32 of_bands[kSide][kScaleBlock + 1];
  __shared__ u32 of_columns[kScaleBlock];
  __shared__ uint2 turned[kScaleBlock][kSide];
  const int across = threadIdx.x % kSide;
  const int band = threadIdx.x / kSide;
  const u32 tiles_across = ceil_div(params.width, kScaleBlock);
  const u32 tile_row = blockIdx.x / tiles_across;
  const u32 tile_column = blockIdx.x % tiles_across;
  const i64 first_row = i64{tile_row} * kScaleBlock + band * kVector;
  const int column = tile_column * kScaleBlock + across * kVector;
  const int rows = params.ends[2];
  const bool inside = column < params.width;

  // Parts end on multiples of eight rows, so a thread reads one.
  const int part = (first_row >= params.ends[0]) + (first_row >= params.ends[1]);
  const Array from{params.parts[part], params.type};
  const i64 first = (first_row - (part == 0 ? 0 : params.ends[part - 1])) * params.width + column;
  Stored stored[kVector];
#pragma unroll
  for (int j = 0; j < kVector; ++j)
    stored[j] = load(from, first + i64{j} * params.width, inside && first_row + j < rows);
  Floats x[kVector];
#pragma unroll
  for (int j = 0; j < kVector; ++j) x[j] = widen(from, stored[j]);

#pragma unroll
  for (int i = 0; i < kVector; ++i) {
    u32 greatest = 0;
#pragma unroll
    for (const Floats& row : x) greatest = greater(greatest, magnitude_of(row.at[i]));
    of_bands[band][i * kSide + across] = greatest;
  }
  __syncthreads();
  if (threadIdx.x < kScaleBlock) {
    u32 greatest = 0;
#pragma unroll
    for (const auto& of_band : of_bands) greatest = greater(greatest, of_band[threadIdx.x]);
    of_columns[threadIdx.x] = greatest;
  }
  __syncthreads();
  u32 of_tile = 0;
#pragma unroll
  for (int i = 0; i < kVector; ++i) of_tile = greater(of_tile, of_columns[i * kSide + across]);
  of_tile = greatest_along_rows(of_tile);

  if (const Cast& to = params.plain; to.values != nullptr) {
#pragma unroll
    for (int j = 0; j < kVector; ++j) {
      u32 greatest = of_tile;
      if (!to.by_tile) {
        greatest = 0;
#pragma unroll
        for (const float value : x[j].at) greatest = greater(greatest, magnitude_of(value));
        greatest = greatest_along_rows(greatest);
      }
      const float factor = factor_for(greatest, scale_of(to, first_row + j, rows, tile_column, across == 0));
      if (inside && first_row + j < rows)
        *reinterpret_cast<uint2*>(to.values + (first_row + j) * to.stride + column) =
            as_bytes(each([&](int i) { return x[j].at[i] * factor; }));
    }
  }

  const Cast& to = params.transposed;
  if (to.values == nullptr) return;
#pragma unroll
  for (int i = 0; i < kVector; ++i) {
    const u32 greatest = to.by_tile ? of_tile : of_columns[i * kSide + across];
    const float factor = factor_for(greatest, scale_of(to, column + i, params.width, tile_row, band == 0));
    // The exclusive or spreads a warp's stores over the banks.
    turned[across * kVector + i][band ^ across] = as_bytes(each([&](int j) { return x[j].at[i] * factor; }));
  }
  __syncthreads();
  const i64 first_byte = i64{tile_row} * kScaleBlock + across * kVector;
#pragma unroll
  for (int j = 0; j < kVector; ++j) {
    const int row = tile_column * kScaleBlock + band * kVector + j;
    if (row < params.width && first_byte < rows)
      *reinterpret_cast<uint2*>(to.values + row * to.stride + first_byte) =
          turned[band * kVector + j][across ^ band];
  }
}

}  // namespace warpwright::training
