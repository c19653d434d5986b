// What the mHC kernels are built from and launched with, and the layouts that they share with the host.
//
// Notation, for one token: X holds n streams of C columns, and x is X flattened to K = nC values. The weight
// W has a row for each gate: n pre gates p, n post gates q, then the n x n logits of the mixing matrix R. A
// head has the pre gates alone. h = W x, and r is the reciprocal root mean square of x.
#pragma once

#include "kernels/ptx/types.hpp"

namespace warpwright::mhc {

struct Constants {
  float norm_eps;
  float pre_eps;
  float sinkhorn_eps;
  float post_multiplier;
  int iterations;
};

// A block's place in a grid of width x height.
struct Place {
  u32 x, y, width, height;
};

// What every kernel is launched with. The real grid may be smaller: see launch.cuh.
template <class Params>
struct Launch {
  Params params;
  u32 width, height;
};

// What the blocks of a group tell each other in the forward step (exchange.cuh). It is absent without `sums`.

constexpr u32 kUnwritten = 0xffffffff;
constexpr int kClearingThreads = 1024;

struct Exchange {
  float* sums;     // (padded tokens, slabs, n)
  float* squares;  // (padded tokens, slabs)
  u32* missed;     // written if some block gave up, and so left a part of u out
  i64 words;       // of all three, which follow each other: a multiple of 4
};

// Kernels that stream through whole tokens (mix.cuh).

constexpr int kMostMixThreads = 256;

enum class StreamGradient : u8 { skip, store, add };

struct MixConfig {
  Element element;
  int streams;
  StreamGradient gradient = StreamGradient::store;  // what pre_mix's backward does about dX
};

// Each kernel uses the members that its formula names. `bias` may be null.
struct MixParams {
  const u16* x;
  const u16* y;  // also du, and expand's embedding
  const u16* d_streams;
  const float* pre;
  const float* post;
  const float* res;
  const float* bias;
  u16* streams_out;
  u16* row_out;
  float* d_pre;
  float* d_post;
  float* d_res;
  int hidden;
  u32 blocks_per_token;
  u64 load_policy;
};

// Kernels with a thread or a few for each token (sinkhorn.cuh, gates.cuh).

constexpr int kWarpTokens = 32;
constexpr int kGatesThreads = 256;

struct SinkhornParams {
  const float* logits;
  const float* d_res;
  float* out;  // R, or the logits' gradient
  i64 tokens;
  Constants constants;
};

struct GatesConfig {
  Element element;
  int streams;
  int rows;
  bool sinkhorn;  // gives R instead of the logits
  int tokens;     // for each block of the forward kernel: 2 or kForwardTokens
};

struct GatesParams {
  const float* partials;
  const float* alpha;
  const float* beta;
  float* pre;  // may be null
  float* post;
  float* matrix;  // the logits or R
  float* saved;   // (tokens, rows + 1): r h, then r
  float* saved_pre;
  const u16* x;  // mixed into u by blocks with y > 0, or if the exchange missed
  u16* u;
  i64 tokens;
  int hidden;
  int slabs;
  Constants constants;
  Exchange exchange;
};

// What the backward slab kernel needs to know about one token, as offsets in floats.
struct RecordLayout {
  int rows;           // dh comes first, padded to a multiple of 8
  int mixed_streams;  // n if the kernel also undoes post_mix, else 0

  // The largest power of two in dh, its reciprocal, then the factor of x in dx.
  [[nodiscard]] WW_SHARED int scales() const { return round_up(rows, 8); }
  [[nodiscard]] WW_SHARED int res() const { return scales() + 4; }
  [[nodiscard]] WW_SHARED int post() const { return res() + mixed_streams * mixed_streams; }
  [[nodiscard]] WW_SHARED int pre() const { return post() + mixed_streams; }
  [[nodiscard]] WW_SHARED int floats() const { return pre() + mixed_streams; }
};

struct GatesBackwardParams {
  const float* saved;
  const float* alpha;
  const float* beta;
  const float* d_pre;
  const float* d_post;
  const float* d_matrix;
  // Copied into the records, unless `post` is null.
  const float* pre;
  const float* post;
  const float* res;
  float* records;  // for tokens rounded up to kWarpTokens
  float* sums;     // (blocks, rows + 3): d_beta, then d_alpha
  i64 tokens;
  int hidden;
  Constants constants;
};

// Kernels that keep a slab of W's columns on chip while tiles of tokens pass (slab_*.cuh).

constexpr int kProductThreads = 256;  // the first of a block: they hold W
constexpr int kServiceThreads = 128;  // they move boxes and add up the warps' sums
constexpr int kBoxColumns = 64;       // one 128-byte row of a swizzled box, shared by two warps
constexpr int kMostBoxes = 4;
constexpr int kForwardTokens = 16;
constexpr int kBackwardTokens = 8;
constexpr int kMostStages = 8;
constexpr int kBarrierBytes = 3 * 8 * kMostStages;

enum class SlabMode : u8 {
  project,
  project_add,  // backward: adds dx to a given gradient
  post_mix,     // forward: post_mix, then project
  step,         // the same, and pre_mix by the new gates
  delayed,      // the same, and pre_mix by given gates
};

struct SlabConfig {
  Element element;
  int streams;  // as the kernel sees them: a projection may take x as one long stream
  int rows;
  SlabMode mode;
  int stages;
  int lag = 1;  // forward: how many tiles pass before a mixed tile's stage is refilled

  [[nodiscard]] WW_SHARED int row_tiles() const { return ceil_div(rows, 8); }
  [[nodiscard]] WW_SHARED bool mixes() const { return mode >= SlabMode::post_mix; }

  [[nodiscard]] WW_SHARED int forward_threads() const {
    return kProductThreads + (mixes() ? 16 * kForwardTokens : kServiceThreads);
  }
  [[nodiscard]] WW_SHARED int forward_box_bytes() const {
    return (streams + int{mixes()}) * kForwardTokens * 128;
  }
  // One slab's share of a tile's h, in the tensor cores' order, then its 16 sums of squares.
  [[nodiscard]] WW_SHARED int partial_floats() const { return row_tiles() * 128 + kForwardTokens; }
  [[nodiscard]] WW_SHARED int forward_smem_bytes() const {
    const int warp_sums = 2 * 2 * kMostBoxes * partial_floats() * 4;
    return stages * kMostBoxes * forward_box_bytes() + warp_sums + kBarrierBytes;
  }

  [[nodiscard]] static WW_SHARED int backward_threads() { return kProductThreads + kServiceThreads; }
  [[nodiscard]] WW_SHARED int backward_box_bytes() const {
    return ((mode == SlabMode::project ? 1 : 2) * streams + (mixes() ? 2 : 0)) * kBackwardTokens * 128;
  }
  [[nodiscard]] WW_SHARED RecordLayout record() const { return {rows, mixes() ? streams : 0}; }
  [[nodiscard]] WW_SHARED int packed_weight_bytes() const {
    return streams * row_tiles() * kProductThreads * 16;
  }
  // dR and dq, and dp in the delayed variant.
  [[nodiscard]] WW_SHARED int token_sums() const {
    return mixes() ? streams * (streams + (mode == SlabMode::delayed ? 2 : 1)) : 0;
  }
  [[nodiscard]] WW_SHARED int backward_smem_bytes() const {
    const int stage = kMostBoxes * backward_box_bytes() + kBackwardTokens * record().floats() * 4;
    return stages * stage + packed_weight_bytes() + kBarrierBytes;
  }
};

// Where h[row] of a token lies among the partial sums of `tokens` tokens.
WW_SHARED int partial_index(int tokens, int token, int row) {
  return row / 8 * 8 * tokens + token / 2 * 16 + row % 8 / 2 * 4 + token % 2 * 2 + row % 2;
}

// The grid is (slabs, groups), or a run of the slabs. Group g takes the tiles g, g + groups, and so on. Null
// pointers are absent.
struct SlabInputs {
  const float* weight;
  const float* norm_weight;
  const float* bias;
  int tokens;
  int columns;  // of one stream, as the kernel sees them
  int boxes;    // in a slab
  int first_slab, slabs;
  u64 load_policy;
};

// Tensor maps are (columns, tokens, streams).
struct SlabForwardParams {
  TensorMap x, y, x_out;
  SlabInputs in;
  const u16* flat_x;  // the same inputs, to prefetch
  const u16* flat_y;
  const float* pre;
  const float* post;
  const float* res;
  const float* alpha;
  const float* beta;
  u16* u;
  float* partials;  // (tiles, slabs, partial_floats)
  Exchange exchange;
  Constants constants;
};

struct SlabBackwardParams {
  TensorMap x, y, d_streams, d_u, d_x, d_y;
  SlabInputs in;
  const float* records;
  float* d_weight;  // (groups, rows, K)
  float* d_res;     // each (slabs, tokens, ...)
  float* d_post;
  float* d_pre;
};

// Sums in a fixed order (sums.cuh).

constexpr int kSumThreads = 256;
constexpr int kSumsPerThread = 4;
constexpr int kMostSumJobs = 7;

// out[i] is the sum over all parts of in[part * stride + i], for i below count.
struct SumJob {
  const float* in;
  float* out;
  i64 count;
  i64 stride;
  int parts;
  int ways;  // threads that share one sum: a power of two
  u32 blocks;
};

struct SumParams {
  SumJob jobs[kMostSumJobs];
};

// Block (c, part) sums one token in every `height`.
struct TokenSumParams {
  const u16* rows;
  float* out;
  i64 tokens;
  int hidden;
};

struct NormWeightParams {
  const float* weight;
  const float* norm_weight;
  float* d_weight;
  float* d_norm_weight;
  i64 width;
  int rows;
};

}  // namespace warpwright::mhc
