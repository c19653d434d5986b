// scale = amax / the output type's largest value, and values = x * (1 / scale).
//
// A block issues all the loads of its piece at once, finds the amax, and casts out of the same registers.
// Blocks are short-lived and several share an SM, so some load while others store.
#pragma once

#include "kernels/ptx/policy.hpp"
#include "kernels/ptx/sync.cuh"
#include "kernels/quantize/share.cuh"

namespace warpwright::quantize {

struct Scale {
  float value, factor;
};

// `largest` holds the bits of an element of x.
template <int kBytes>
WW_DEVICE Scale scale_for(const Params& params, u32 largest) {
  constexpr float kLeastNormal = 0x1p-126F;  // a smaller scale's reciprocal may overflow
  const float amax = kBytes == 4                    ? __uint_as_float(largest)
                     : params.type == Element::bf16 ? ptx::widen<Element::bf16>(largest)
                                                    : ptx::widen<Element::fp16>(largest);
  const float limit = params.out_type == Element::e4m3   ? 448.0F
                      : params.out_type == Element::e5m2 ? 57344.0F
                                                         : 127.0F;
  const float nan = __uint_as_float(0x7FFFFFFF);
  if (!isfinite(amax)) return {nan, nan};
  if (amax < kLeastNormal) return {kLeastNormal, 0.0F};
  const float value = fmaxf(amax / limit, kLeastNormal);
  return {value, __frcp_rn(value)};
}

// Among each run of `lanes` lanes, a power of two.
WW_DEVICE u32 largest_in_lanes(u32 bits, u32 lanes) {
  for (u32 distance = lanes / 2; distance > 0; distance /= 2) {
    bits = greater(bits, __shfl_xor_sync(~0U, bits, distance));
  }
  return bits;
}

// Once in a kernel, since nothing guards the shared words against a second use.
WW_DEVICE u32 largest_in_block(u32 bits) {
  __shared__ u32 of_warp[kMostThreads / 32];
  const u32 lane = threadIdx.x % 32;
  bits = __reduce_max_sync(~0U, bits);
  if (lane == 0) of_warp[threadIdx.x / 32] = bits;
  __syncthreads();
  return __reduce_max_sync(~0U, lane < blockDim.x / 32 ? of_warp[lane] : 0U);
}

WW_DEVICE void follow_prior_grids() {
  ptx::wait_for_prior_grids();
  ptx::launch_dependents();
}

// For pieces in which all of a thread's vectors lie on one row.
template <int kBytes>
struct RowShare : Share<kBytes, 1, kRowLanes> {
  static constexpr int kWidth = Share<kBytes, 1, kRowLanes>::kWidth;

  WW_DEVICE explicit RowShare(const Params& params) : Share<kBytes, 1, kRowLanes>(params) {}

  // `band` counts through the whole batch.
  static WW_DEVICE Place place(const Params& params, u32 band, u32 segment) {
    const u32 across = threadIdx.x & ((1U << params.row_shift) - 1);
    const u32 vector = across / kRowLanes * kRowLanes * kVectors + across % kRowLanes;
    return {band / params.bands,
            i64{band % params.bands} * params.band_rows + (threadIdx.x >> params.row_shift),
            (i64{segment} * kVectors * params.row_threads + vector) * kWidth};
  }
};

// Given the largest of each thread, writes its row's scale and returns the factor.
template <int kBytes>
WW_DEVICE float settle_row(const Params& params, Place at, u32 largest) {
  largest =
      params.row_threads > 32 ? largest_in_block(largest) : largest_in_lanes(largest, params.row_threads);
  const Scale scale = scale_for<kBytes>(params, largest);
  if (at.column == 0 && at.row < params.rows) {
    params.scales[at.batch * params.scale_batch_stride + at.row * params.scale_row_stride] = scale.value;
  }
  return scale.factor;
}

// A block takes a band of whole rows.
template <int kBytes>
WW_DEVICE void by_rows(const Params& params) {
  RowShare<kBytes> share(params);
  const Place at = share.place(params, blockIdx.x, 0);
  follow_prior_grids();

  share.load(at, ptx::kEvictNormal);
  share.store(at, {settle_row<kBytes>(params, at, share.largest(0))});
}

// A row too long for a block's registers is read twice: the second time from its end, which the L2 still has.
template <int kBytes>
WW_DEVICE void by_long_rows(const Params& params) {
  RowShare<kBytes> share(params);
  follow_prior_grids();

  u32 largest = 0;
#pragma unroll 1
  for (u32 segment = 0; segment < params.segments; ++segment) {
    share.load(share.place(params, blockIdx.x, segment), ptx::kEvictNormal);
    largest = greater(largest, share.largest(0));
  }
  const float factor = settle_row<kBytes>(params, share.place(params, blockIdx.x, 0), largest);
#pragma unroll 1
  for (u32 segment = params.segments; segment-- > 0;) {
    const Place at = share.place(params, blockIdx.x, segment);
    share.load(at, ptx::kEvictFirst);
    share.store(at, {factor});
  }
}

// A block takes a tile, and gives a scale to each of its rows or one to all of it.
template <int kBytes>
WW_DEVICE void by_tiles(const Params& params) {
  constexpr int kRows = 4;
  constexpr int kRowStep = kTile / kRows;
  constexpr int kLanes = tile_threads(kBytes) / kRowStep;  // on one row
  using TileShare = Share<kBytes, kRows, kLanes>;
  TileShare share(params);
  const u32 segment = blockIdx.x % params.segments;
  const u32 band = blockIdx.x / params.segments % params.bands;
  const u32 lane = threadIdx.x % kLanes;
  const Place at{blockIdx.x / params.segments / params.bands, i64{band} * kTile + threadIdx.x / kLanes,
                 i64{segment} * kTile + lane * TileShare::kWidth};
  float* const scales =
      params.scales + at.batch * params.scale_batch_stride + segment * params.scale_k_stride;
  follow_prior_grids();

  share.load(at, ptx::kEvictNormal);
  u32 largest[kRows];
  float factors[kRows];
#pragma unroll
  for (int i = 0; i < kRows; ++i) largest[i] = share.largest(i);
  if (params.scale_per_tile) {
    const u32 own = greater(greater(largest[0], largest[1]), greater(largest[2], largest[3]));
    const Scale scale = scale_for<kBytes>(params, largest_in_block(own));
    if (threadIdx.x == 0) scales[band * params.scale_row_stride] = scale.value;
#pragma unroll
    for (float& factor : factors) factor = scale.factor;
  } else {
    // The first lanes of a row each work out one of the scales, so a thread divides once and not kRows times.
    u32 own = 0;
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const u32 of_row = largest_in_lanes(largest[i], kLanes);
      if (lane % kRows == i) own = of_row;
    }
    const Scale scale = scale_for<kBytes>(params, own);
    const i64 row = at.row + lane * kRowStep;
    if (lane < kRows && row < params.rows) scales[row * params.scale_row_stride] = scale.value;
#pragma unroll
    for (int i = 0; i < kRows; ++i) factors[i] = __shfl_sync(~0U, scale.factor, i, kLanes);
  }
  share.store(at, factors);
}

// The first half of a tensor's scale. Each block writes its own word, so nothing need be zeroed.
template <int kBytes>
WW_DEVICE void find_maxima(const Params& params) {
  RowShare<kBytes> share(params);
  follow_prior_grids();

  u32 largest = 0;
#pragma unroll 1
  for (u32 piece = blockIdx.x; piece < params.pieces; piece += gridDim.x) {
    share.load(share.place(params, piece / params.segments, piece % params.segments), ptx::kEvictNormal);
    largest = greater(largest, share.largest(0));
  }
  largest = largest_in_block(largest);
  if (threadIdx.x == 0) params.maxima[blockIdx.x] = largest;
}

// The second half. It starts at the end, which the first left in the L2, and tries not to push that out.
template <int kBytes>
WW_DEVICE void by_maxima(const Params& params) {
  RowShare<kBytes> share(params);
  const u32 piece = params.pieces - 1 - blockIdx.x;
  const Place at = share.place(params, piece / params.segments, piece % params.segments);
  follow_prior_grids();

  share.load(at, ptx::kEvictFirst);
  u32 largest = 0;
#pragma unroll 1
  for (u32 i = threadIdx.x; i < params.maxima_count; i += blockDim.x) {
    largest = greater(largest, params.maxima[i]);
  }
  const Scale scale = scale_for<kBytes>(params, largest_in_block(largest));
  if (blockIdx.x == 0 && threadIdx.x == 0) *params.scales = scale.value;
  share.store(at, {scale.factor});
}

}  // namespace warpwright::quantize
