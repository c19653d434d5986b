// Casts a matrix to e4m3 with block scales, both as it lies and transposed, from one read. The matrix may be
// a gate's result or gradient, which is then never stored.
//
// A block takes a tile of 128 x 128, and a thread holds 8 x 8 of it, in 16 bits. So a thread has eight
// neighbours along either axis, and the transposed bytes need only be gathered into whole rows.
#pragma once

#include "kernels/ptx/pairs.cuh"
#include "kernels/training/gate.cuh"

namespace warpwright::training {

constexpr int kSide = kScaleBlock / kVector;  // of the square of threads
static_assert(kSide * kSide == kThreads);

using Square = uint4[kVector];

// The scale of a group with this greatest magnitude, as `quantize` has it. Gives the factor for its values.
WW_DEVICE float factor_for(float greatest, float* scale) {
  constexpr float kLeast = 1.17549435e-38F;
  const float found = isfinite(greatest) ? fmaxf(greatest / 448, kLeast) : __uint_as_float(0x7FFFFFFF);
  if (scale != nullptr) *scale = found;
  return greatest < kLeast ? 0 : 1 / found;
}

WW_DEVICE uint2 as_bytes(const Floats& values) {
  const auto pair = [&](int i) -> u32 {
    return ptx::pack_bytes<Element::e4m3>(values.at[i], values.at[i + 1]);
  };
  return {pair(0) | pair(2) << 16, pair(4) | pair(6) << 16};
}

// A line is a row of the tile, or a column, which is a row of the transposed one.
struct CastMemory {
  uint4 greatest[2][kSide][kSide + 1];  // of each line's share in a thread; padded to spread the banks
  u32 of_warps[kThreads / 32];
  alignas(16) float factors[2][kScaleBlock];
  uint2 turned[kScaleBlock][kSide];
};

template <Element kType>
struct TileCast {
  const CastParams& params;
  u32 tile_row, tile_column;
  u32 across = threadIdx.x % kSide;
  u32 band = threadIdx.x / kSide;
  int rows = params.ends[2];
  int first_row = tile_row * kScaleBlock + band * kVector;
  int column = tile_column * kScaleBlock + across * kVector;
  int rows_left = column < params.width ? rows - first_row : 0;

  WW_DEVICE bool has_row(int j) const { return j < rows_left; }

  // Takes zeros for what lies outside the matrix. May be called again at once.
  WW_DEVICE void write(Square& x) const {
    __shared__ CastMemory memory;
    post_magnitudes(x, memory);
    __syncthreads();
    find_factor(memory);
    __syncthreads();
    if (const Cast& to = params.plain; to.values != nullptr) {
      const Floats factors = reinterpret_cast<const Floats*>(memory.factors[0])[band];
      u8* at = to.values + first_row * to.stride + column;
#pragma unroll
      for (int j = 0; j < kVector; ++j, at += to.stride) {
        const Floats row = widened<kType>(x[j]);
        if (has_row(j))
          *reinterpret_cast<uint2*>(at) = as_bytes(each([&](int i) { return row.at[i] * factors.at[j]; }));
      }
    }
#pragma unroll
    for (uint4& row : x)  // or the widened rows would be kept, in twice the registers
      asm volatile("" : "+r"(row.x), "+r"(row.y), "+r"(row.z), "+r"(row.w));
    if (params.transposed.values != nullptr) write_transposed(x, memory);
  }

 private:
  WW_DEVICE static u32 greater_of(u32 a, u32 b) { return ptx::greater_magnitudes<kType>(a, b); }

  // As integers, magnitudes keep their order, with NaN above infinity.
  WW_DEVICE void post_magnitudes(const Square& x, CastMemory& memory) const {
    const auto of_row = [&](int j) {
      return greater_of(greater_of(x[j].x, x[j].y), greater_of(x[j].z, x[j].w));
    };
    const auto of_rows = [&](int j) {
      return greater_of(__byte_perm(of_row(j), of_row(j + 1), 0x5410),
                        __byte_perm(of_row(j), of_row(j + 1), 0x7632));
    };
    memory.greatest[0][across][band] = {of_rows(0), of_rows(2), of_rows(4), of_rows(6)};
    uint4 all = x[0];
#pragma unroll
    for (int j = 1; j < kVector; ++j) {
      all = {greater_of(all.x, x[j].x), greater_of(all.y, x[j].y), greater_of(all.z, x[j].z),
             greater_of(all.w, x[j].w)};
    }
    memory.greatest[1][band][across] = all;
    const u32 pair = greater_of(greater_of(all.x, all.y), greater_of(all.z, all.w));
    const u32 of_warp = __reduce_max_sync(~0U, greater_of(pair, pair >> 16) & 0x7FFF);
    if (threadIdx.x % 32 == 0) memory.of_warps[threadIdx.x / 32] = of_warp;
  }

  // A thread for each line.
  WW_DEVICE void find_factor(CastMemory& memory) const {
    const int turns = threadIdx.x / kScaleBlock;
    const int line = threadIdx.x % kScaleBlock;
    const Cast& to = turns ? params.transposed : params.plain;
    if (to.values == nullptr) return;
    u32 greatest = 0;
    if (to.by_tile) {
#pragma unroll
      for (const u32 of_warp : memory.of_warps) greatest = greater(greatest, of_warp);
    } else {
#pragma unroll
      for (const auto& shares : memory.greatest[turns])
        greatest = greater(greatest, reinterpret_cast<const u16*>(shares)[line] & 0x7FFFU);
    }
    const i64 tile = turns ? tile_column : tile_row;
    const i64 row = tile * kScaleBlock + line;
    const bool stores = row < (turns ? params.width : rows) && (line == 0 || !to.by_tile);
    float* scale = to.scales + (to.by_tile ? tile : row) * to.scale_row_stride +
                   (turns ? tile_row : tile_column) * to.scale_k_stride;
    memory.factors[turns][line] = factor_for(ptx::widen<kType>(greatest), stores ? scale : nullptr);
  }

  WW_DEVICE void write_transposed(const Square& x, CastMemory& memory) const {
    const Cast& to = params.transposed;
    const Floats factors = reinterpret_cast<const Floats*>(memory.factors[1])[across];
#pragma unroll
    for (int i = 0; i < kVector; ++i) {
      // The exclusive or spreads a warp's stores over the banks.
      memory.turned[across * kVector + i][band ^ across] =
          as_bytes(each([&](int j) { return widened<kType>(x[j]).at[i] * factors.at[i]; }));
    }
    __syncthreads();
    const int first_byte = tile_row * kScaleBlock + across * kVector;
    const int row = tile_column * kScaleBlock + band * kVector;
    if (row >= params.width || first_byte >= rows) return;
    u8* at = to.values + row * to.stride + first_byte;
#pragma unroll
    for (int j = 0; j < kVector; ++j, at += to.stride)
      *reinterpret_cast<uint2*>(at) = memory.turned[band * kVector + j][across ^ band];
  }
};

// Of a matrix with so many columns.
template <Element kType>
WW_DEVICE TileCast<kType> own_tile(const CastParams& params, int width) {
  const u32 tiles_across = ceil_div(width, kScaleBlock);
  return {params, blockIdx.x / tiles_across, blockIdx.x % tiles_across};
}

template <Element kStored>
WW_DEVICE void cast(const CastParams& params) {
  constexpr Element kType = kStored == Element::fp32 ? Element::bf16 : kStored;
  const auto tile = own_tile<kType>(params, params.width);
  // Parts end on multiples of eight rows, so a thread reads one.
  const int part = (tile.first_row >= params.ends[0]) + (tile.first_row >= params.ends[1]);
  const Array from{params.parts[part], kStored};
  const i64 first =
      i64{tile.first_row - (part == 0 ? 0 : params.ends[part - 1])} * params.width + tile.column;
  Stored stored[kVector];
#pragma unroll
  for (int j = 0; j < kVector; ++j) stored[j] = load(from, first + i64{j} * params.width, tile.has_row(j));
  Square x;
#pragma unroll
  for (int j = 0; j < kVector; ++j)
    x[j] = kStored == kType ? stored[j].low : narrowed<kType>(widen(from, stored[j]));
  tile.write(x);
}

// Calls work(j, gates, ups, dy) for each row of a thread's square of the gates, `half` of which there are.
// All its loads at once would not fit the registers, so the later rows are only prefetched at first.
template <bool kGradient, Element kType, class Work>
WW_DEVICE void for_each_gate_row(const TileCast<kType>& tile, int half, Work work) {
  constexpr int kAtOnce = 4;
  constexpr int kInputs = kGradient ? 3 : 2;
  const i64 start = i64{tile.first_row} * half;
  const u16* gates = static_cast<const u16*>(tile.params.parts[0]) + start * 2 + tile.column;
  const u16* dy = static_cast<const u16*>(tile.params.gate_gradient) + start + tile.column;
  const auto from = [&](int j, int input) {
    return (input == 2 ? dy : gates) + i64{half} * (input == 2 ? j : 2 * j + input);
  };
#pragma unroll
  for (int first = 0; first < kVector; first += kAtOnce) {
    uint4 rows[kAtOnce][3] = {};
#pragma unroll
    for (int i = 0; i < (kVector - first) * kInputs; ++i) {
      const int j = i / kInputs;
      if (!tile.has_row(first + j)) continue;
      if (j < kAtOnce) {
        rows[j][i % kInputs] = ptx::load_vector(from(first + j, i % kInputs));
      } else if (first == 0) {
        ptx::prefetch_into_l2(from(first + j, i % kInputs));
      }
    }
#pragma unroll
    for (int j = 0; j < kAtOnce; ++j)
      work(first + j, widened<kType>(rows[j][0]), widened<kType>(rows[j][1]), widened<kType>(rows[j][2]));
    __syncwarp();  // or ptxas would start the later loads early
  }
}

template <Element kType, gemm::Nonlinearity kNonlinearity>
WW_DEVICE void gate_cast(const CastParams& params) {
  const auto tile = own_tile<kType>(params, params.width);
  Square results;
  for_each_gate_row<false>(tile, params.width,
                           [&](int j, const Floats& gates, const Floats& ups, const Floats&) {
                             results[j] = narrowed<kType>(gated<kNonlinearity>(gates, ups, 1));
                           });
  tile.write(results);
}

// A block takes a tile of the gates, and that of their up projections.
template <Element kType, gemm::Nonlinearity kNonlinearity>
WW_DEVICE void gate_gradient_cast(const CastParams& params) {
  const int half = params.width / 2;
  const auto tile = own_tile<kType>(params, half);
  Square of_gates, of_ups;
  for_each_gate_row<true>(tile, half, [&](int j, Floats gates, Floats ups, const Floats& dy) {
    to_gradients<kNonlinearity>(gates, ups, dy, 1);
    of_gates[j] = narrowed<kType>(gates);
    of_ups[j] = narrowed<kType>(ups);
  });
#pragma unroll 1
  for (int first = 0; first < params.width; first += half) {
    TileCast<kType>{params, tile.tile_row, tile.tile_column + first / kScaleBlock}.write(of_gates);
#pragma unroll
    for (int j = 0; j < kVector; ++j) of_gates[j] = of_ups[j];
  }
}

}  // namespace warpwright::training
