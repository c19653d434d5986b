// What the launches around a block of experts are told. Shared with the host.
//
// A pair is a token and one of its choices, and pairs are numbered as `chosen` lies.
#pragma once

#include "kernels/gemm/steps.hpp"

namespace warpwright::moe {

constexpr int kVector = 8;  // elements in 16 bytes
constexpr int kMostSortThreads = 1024;
constexpr int kMostThreads = 256;  // of the other kernels

// The weights that the next kernel reads first. Each matrix is two halves, its gates and its up weights.
struct Prefetch {
  const void* weights;  // or null
  i64 expert_stride;    // in bytes, like the rest
  i64 half;
  int for_each_block;
};

constexpr int kMostRouted = 1024;  // experts to choose from
constexpr int kMostChosen = 32;

struct ChooseParams {
  const void* logits;
  i64 row_stride;
  int* chosen;
  float* shares;
  int tokens, experts, top;
  bool renormalize;
};

// For so few tokens and experts, each block of the sort makes all the choices itself, which spares a launch.
constexpr int kMostSelfRouted = 8;
constexpr int kFewExperts = 128;

// Row r of `rows` becomes the token of the r-th pair, in a stable sort by expert. Pairs of no expert come
// last, and their rows are zeros.
struct SortParams {
  const void* x;
  const void* chosen;
  void* rows;
  int* places;  // each pair's row, or -1 if it has no expert
  int* ends;    // for each expert, the row after its last
  int pairs, top, experts, width;
  bool int64_choices;
  Prefetch prefetch;
  ChooseParams router;  // if it has logits, it gives the choices
};

// In dynamic shared memory: two counts for each expert and for none, and a word for each thread.
WW_SHARED int sort_smem_bytes(int experts, int threads) { return 4 * (2 * (experts + 1) + threads); }

// The gated activation of a product that is twice as wide as the result.
struct GateParams {
  const void* product;
  void* result;
  int rows, width;
  gemm::Nonlinearity nonlinearity;
  bool interleaved;
};

// y = the sum of a token's rows times their shares + sigmoid(shared logit) shared + addend.
struct CombineParams {
  const void* rows;
  const int* places;
  void* y;
  int tokens, top, width;
  Element share_type;
  const void* shares;  // this and the other pointers may be null
  const void* addend;
  const void* shared;
  const void* shared_logits;
  i64 shared_logit_stride;
  bool is_routed_ahead;  // only `rows` may still be written by a running kernel
};

}  // namespace warpwright::moe
