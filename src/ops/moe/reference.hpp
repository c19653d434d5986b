// What each of the kernels around the products computes, in host memory and double precision.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>
#include <numeric>
#include <vector>

#include "base/stored_numbers.hpp"
#include "kernels/moe/params.hpp"

namespace warpwright::moe {

inline double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

inline double gated(gemm::Nonlinearity nonlinearity, double gate, double up) {
  if (nonlinearity == gemm::Nonlinearity::silu) return gate * sigmoid(gate) * up;
  if (nonlinearity == gemm::Nonlinearity::gelu_tanh) {
    const double inner = std::sqrt(2 / std::numbers::pi) * (gate + 0.044715 * gate * gate * gate);
    return gate / 2 * (1 + std::tanh(inner)) * up;
  }
  gate = std::min(gate, 7.0);
  return gate * sigmoid(1.702 * gate) * (std::clamp(up, -7.0, 7.0) + 1);
}

inline void compute_reference(const SortParams& params) {
  const auto expert_of = [&](int pair) {
    const i64 choice = params.int64_choices ? static_cast<const i64*>(params.chosen)[pair]
                                            : static_cast<const int*>(params.chosen)[pair];
    return choice < 0 || choice >= params.experts ? params.experts : static_cast<int>(choice);
  };
  std::vector<int> order(params.pairs);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, expert_of);
  for (int expert = 0; expert < params.experts; ++expert)
    params.ends[expert] =
        static_cast<int>(std::ranges::upper_bound(order, expert, {}, expert_of) - order.begin());
  for (int row = 0; row < params.pairs; ++row) {
    const int pair = order[row];
    u16* to = static_cast<u16*>(params.rows) + i64{row} * params.width;
    params.places[pair] = expert_of(pair) < params.experts ? row : -1;
    if (params.places[pair] < 0) {
      std::fill_n(to, params.width, 0);
    } else {
      std::copy_n(static_cast<const u16*>(params.x) + i64{pair / params.top} * params.width, params.width,
                  to);
    }
  }
}

inline void compute_reference(const GateParams& params, DType dtype) {
  for (i64 i = 0; i < i64{params.rows} * params.width; ++i) {
    const i64 gate = params.interleaved ? 2 * i : 2 * i - i % params.width;
    const i64 up = gate + (params.interleaved ? 1 : params.width);
    const double value = gated(params.nonlinearity, load_number(params.product, gate, dtype),
                               load_number(params.product, up, dtype));
    store_number(params.result, i, dtype, static_cast<float>(value));
  }
}

inline void compute_reference(const CombineParams& params, DType dtype) {
  const DType narrow = params.share_type == Element::bf16 ? DType::bf16 : DType::fp16;
  const DType share_dtype = params.share_type == Element::fp32 ? DType::fp32 : narrow;
  const auto load = [&](const void* array, i64 index, DType type, double absent) -> double {
    return array == nullptr ? absent : load_number(array, index, type);
  };
  for (i64 i = 0; i < i64{params.tokens} * params.width; ++i) {
    const i64 token = i / params.width;
    const double logit = load(params.shared_logits, token * params.shared_logit_stride, dtype, INFINITY);
    double sum = load(params.addend, i, dtype, 0) + sigmoid(logit) * load(params.shared, i, dtype, 0);
    for (i64 pair = token * params.top; pair < (token + 1) * params.top; ++pair) {
      if (const i64 row = params.places[pair]; row >= 0) {
        sum += load(params.shares, pair, share_dtype, 1) *
               load_number(params.rows, row * params.width + i % params.width, dtype);
      }
    }
    store_number(params.y, i, dtype, static_cast<float>(sum));
  }
}

inline void compute_reference(const ChooseParams& params, DType dtype) {
  for (i64 token = 0; token < params.tokens; ++token) {
    const auto logit = [&](int expert) -> double {
      return load_number(params.logits, token * params.row_stride + expert, dtype);
    };
    std::vector<int> order(params.experts);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(
        order, [](double a, double b) { return a > b || (std::isnan(a) && !std::isnan(b)); }, logit);
    const auto power = [&](int rank) { return std::exp(logit(order[rank]) - logit(order[0])); };
    double sum = 0;
    for (int rank = 0; rank < (params.renormalize ? params.top : params.experts); ++rank) sum += power(rank);
    for (int rank = 0; rank < params.top; ++rank) {
      params.chosen[token * params.top + rank] = order[rank];
      params.shares[token * params.top + rank] = static_cast<float>(power(rank) / sum);
    }
  }
}

}  // namespace warpwright::moe
