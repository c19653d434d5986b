// Between 4-bit weights as they are published and as they are packed, and from packed to 16 bits.
#pragma once

#include "kernels/pack/params.hpp"
#include "kernels/ptx/convert.cuh"

namespace warpwright::pack {

constexpr int kMostChunkBytes = 2048;

// The two types of int4's scales share a layout.
WW_SHARED PackedLayout layout_for(Element element, int group) {
  return {{element, {element == Element::int4 ? Element::bf16 : Element::e8m0, 1, group}}};
}

WW_DEVICE u32 word_in(const u8* chunk, int row, int k) {
  return *reinterpret_cast<const u32*>(chunk + PackedLayout::word_at(row, k));
}

WW_DEVICE int zero_shift(PackedLayout layout, int k) { return k / layout.format.scale.depth * 4; }

// The chunk that a block packs or unpacks.
struct Chunk {
  const Params& params;
  PackedLayout layout;

  [[nodiscard]] WW_DEVICE u8* data() const {
    return params.packed + blockIdx.z * params.matrix_bytes +
           layout.chunk_at(blockIdx.y * kStripRows, blockIdx.x * layout.chunk_depth(), params.k);
  }

  // Visits each `step`th k of the rows inside the matrix: as the row and k in the chunk, and then as the
  // index of that row among all the matrices' and the k in it.
  template <class Visit>
  WW_DEVICE void for_each(int step, Visit visit) const {
    const int across = layout.chunk_depth() / step;
    for (int i = threadIdx.x; i < kStripRows * across; i += kThreads) {
      const int row = i / across;
      const int k = i % across * step;
      const int matrix_row = blockIdx.y * kStripRows + row;
      const int matrix_k = blockIdx.x * layout.chunk_depth() + k;
      if (matrix_row < params.n && matrix_k < params.k)
        visit(row, k, i64{blockIdx.z} * params.n + matrix_row, matrix_k);
    }
  }

  [[nodiscard]] WW_DEVICE u8& published_codes(i64 row, int k) const {
    return params.codes[row * (params.k / 2) + k / 2];
  }
  [[nodiscard]] WW_DEVICE i64 published_group(i64 row, int k) const {
    return row * (params.k / params.group) + k / params.group;
  }
};

// The chunk is put together in shared memory, so that nothing here depends on which codes share a word.
WW_DEVICE void pack_chunk(const Params& params) {
  __shared__ uint4 staged[kMostChunkBytes / 16];
  const PackedLayout layout{params.format};
  const Chunk chunk{params, layout};
  const int vectors = layout.chunk_bytes() / 16;
  const auto add_bits = [](int byte, u32 value) {
    atomicOr(reinterpret_cast<u32*>(staged) + byte / 4, value << byte % 4 * 8);
  };
  for (int i = threadIdx.x; i < vectors; i += kThreads) staged[i] = {0, 0, 0, 0};
  __syncthreads();
  chunk.for_each(2, [&](int row, int k, i64 from_row, int from_k) {
    const u32 pair = chunk.published_codes(from_row, from_k);
    add_bits(PackedLayout::word_at(row, k), layout.placed(pair & 15, row, k));
    add_bits(PackedLayout::word_at(row, k + 1), layout.placed(pair >> 4, row, k + 1));
  });
  chunk.for_each(layout.format.scale.depth, [&](int row, int k, i64 from_row, int from_k) {
    const i64 group = chunk.published_group(from_row, from_k);
    for (int byte = 0; byte < layout.scale_bytes(); ++byte)
      add_bits(layout.scale_at(row, k) + byte, params.scales[group * layout.scale_bytes() + byte]);
    if (!layout.has_zeros()) return;
    const u32 zero = params.zeros == nullptr ? 8 : params.zeros[group] & 15;
    add_bits(layout.zeros_at(row), zero << zero_shift(layout, k));
  });
  __syncthreads();
  for (int i = threadIdx.x; i < vectors; i += kThreads) reinterpret_cast<uint4*>(chunk.data())[i] = staged[i];
}

WW_DEVICE void unpack_chunk(const Params& params) {
  const PackedLayout layout{params.format};
  const Chunk chunk{params, layout};
  const u8* data = chunk.data();
  chunk.for_each(2, [&](int row, int k, i64 to_row, int to_k) {
    chunk.published_codes(to_row, to_k) = layout.code_in(word_in(data, row, k), row, k) |
                                          layout.code_in(word_in(data, row, k + 1), row, k + 1) << 4;
  });
  chunk.for_each(layout.format.scale.depth, [&](int row, int k, i64 to_row, int to_k) {
    if (to_k % params.group != 0) return;  // a wide group's scale is repeated
    const i64 group = chunk.published_group(to_row, to_k);
    for (int byte = 0; byte < layout.scale_bytes(); ++byte)
      params.scales[group * layout.scale_bytes() + byte] = data[layout.scale_at(row, k) + byte];
    if (params.zeros != nullptr)
      params.zeros[group] = data[layout.zeros_at(row)] >> zero_shift(layout, k) & 15;
  });
}

// A vector's weights, which fp32 holds exactly.
template <Element kElement, int kGroup>
WW_DEVICE void load_weights(const u8* chunk, int row, int k, Element scale_type, float (&weights)[kVector]) {
  constexpr PackedLayout kLayout = layout_for(kElement, kGroup);
  static_assert(kLayout.chunk_bytes() <= kMostChunkBytes && kLayout.chunk_bytes() % 16 == 0);
  const u8* stored_scale = chunk + kLayout.scale_at(row, k);
  u32 codes[kVector];
#pragma unroll
  for (int i = 0; i < kVector; ++i) codes[i] = kLayout.code_in(word_in(chunk, row, k + i), row, k + i);
  if constexpr (kLayout.has_zeros()) {
    constexpr u32 kWhole = 0x4B000000;  // 2^23, whose lowest bit counts ones
    const u16 bits = *reinterpret_cast<const u16*>(stored_scale);
    const float scale =
        scale_type == Element::bf16 ? ptx::widen<Element::bf16>(bits) : ptx::widen<Element::fp16>(bits);
    const float zero =
        __uint_as_float(kWhole | (chunk[kLayout.zeros_at(row)] >> zero_shift(kLayout, k) & 15));
#pragma unroll
    for (int i = 0; i < kVector; ++i) weights[i] = (__uint_as_float(kWhole | codes[i]) - zero) * scale;
  } else {
    const float scale = __uint_as_float(greater(u32{*stored_scale} << 23, 1U << 22));  // 2^-127 is subnormal
    // In fp32's lowest exponents, a code's bits are its value over 2^126.
#pragma unroll
    for (int i = 0; i < kVector; ++i)
      weights[i] = __uint_as_float((codes[i] & 7) << 22 | codes[i] >> 3 << 31) * 0x1p126F * scale;
  }
}

template <Element kType>
WW_DEVICE uint4 rounded(const float (&values)[kVector]) {
  return {ptx::pack<kType>(values[0], values[1]), ptx::pack<kType>(values[2], values[3]),
          ptx::pack<kType>(values[4], values[5]), ptx::pack<kType>(values[6], values[7])};
}

template <Element kElement, int kGroup>
WW_DEVICE void widen_as(const Params& params) {
  constexpr PackedLayout kLayout = layout_for(kElement, kGroup);
  constexpr u32 kAcross = kWidenedDepth / kVector;
  constexpr int kHalf = kStripRows / 2;
  const u32 k = blockIdx.x * kWidenedDepth + threadIdx.x % kAcross * kVector;
  const u32 pitch = round_up<u32>(params.k, kVector);
  if (k >= pitch) return;
  const u8* chunk = params.packed + blockIdx.z * params.matrix_bytes +
                    (params.first_row / kStripRows + blockIdx.y) * params.strip_bytes +
                    kLayout.chunk_at(0, k, 0);
  const int upper_row = threadIdx.x / kAcross % kHalf;
  float weights[2][kVector];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    load_weights<kElement, kGroup>(chunk, upper_row + half * kHalf, k % kLayout.chunk_depth(),
                                   params.format.scale.element, weights[half]);
  }
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = blockIdx.y * kStripRows + upper_row + half * kHalf;
    if (row >= params.rows) return;
    *reinterpret_cast<uint4*>(params.wide + (i64{blockIdx.z} * params.rows + row) * pitch + k) =
        params.wide_type == Element::bf16 ? rounded<Element::bf16>(weights[half])
                                          : rounded<Element::fp16>(weights[half]);
  }
}

// The layout is compiled in, so that its arithmetic folds.
WW_DEVICE void widen_rows(const Params& params) {
  if (params.format.element == Element::e2m1) return widen_as<Element::e2m1, 32>(params);
  if (params.format.scale.depth == 32) return widen_as<Element::int4, 32>(params);
  if (params.format.scale.depth == 64) return widen_as<Element::int4, 64>(params);
  widen_as<Element::int4, 128>(params);
}

}  // namespace warpwright::pack
