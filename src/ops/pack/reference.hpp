// What a PackPlan computes, in host memory.
#pragma once

#include <cstring>

#include "ops/pack/problem.hpp"

namespace warpwright::pack {

// Visits each weight: with its chunk, its row and k there, and its index in the published order.
template <class Byte, class Visit>
void for_each_weight(const PackProblem& problem, Byte* packed, Visit visit) {
  const PackedLayout layout = layout_of(problem);
  for (i64 index = 0; index < weight_count(problem); ++index) {
    const i64 k = index % problem.k;
    const i64 row = index / problem.k % problem.n;
    const i64 matrix = index / problem.k / problem.n;
    visit(packed + matrix * layout.matrix_bytes(problem.n, problem.k) + layout.chunk_at(row, k, problem.k),
          static_cast<int>(row % kStripRows), static_cast<int>(k % layout.chunk_depth()), index);
  }
}

inline u32 word_at(const u8* chunk, int row, int k) {
  u32 word = 0;
  std::memcpy(&word, chunk + PackedLayout::word_at(row, k), sizeof word);
  return word;
}

inline void pack_on_host(const PackProblem& problem, const FourBitArrays<const void>& from, void* packed) {
  const PackedLayout layout = layout_of(problem);
  const auto byte_of = [](const void* array, i64 index) { return static_cast<const u8*>(array) + index; };
  std::fill_n(static_cast<u8*>(packed), packed_bytes(problem), 0);
  for_each_weight(problem, static_cast<u8*>(packed), [&](u8* chunk, int row, int k, i64 index) {
    const u32 code = *byte_of(from.codes, index / 2) >> index % 2 * 4 & 15;
    const u32 word = word_at(chunk, row, k) | layout.placed(code, row, k);
    std::memcpy(chunk + PackedLayout::word_at(row, k), &word, sizeof word);
    const i64 group = index / group_of(problem);
    std::memcpy(chunk + layout.scale_at(row, k), byte_of(from.scales, group * layout.scale_bytes()),
                layout.scale_bytes());
    if (!layout.has_zeros()) return;
    const int zero = from.zeros == nullptr ? 8 : *byte_of(from.zeros, group) & 15;
    chunk[layout.zeros_at(row)] |= zero << k / layout.format.scale.depth * 4;
  });
}

inline void unpack_on_host(const PackProblem& problem, const void* packed, const FourBitArrays<void>& to) {
  const PackedLayout layout = layout_of(problem);
  const auto byte_of = [](void* array, i64 index) { return static_cast<u8*>(array) + index; };
  for_each_weight(problem, static_cast<const u8*>(packed), [&](const u8* chunk, int row, int k, i64 index) {
    const u32 code = layout.code_in(word_at(chunk, row, k), row, k);
    u8& pair = *byte_of(to.codes, index / 2);
    pair = index % 2 == 0 ? code : pair | code << 4;
    const i64 group = index / group_of(problem);
    std::memcpy(byte_of(to.scales, group * layout.scale_bytes()), chunk + layout.scale_at(row, k),
                layout.scale_bytes());
    if (to.zeros != nullptr)
      *byte_of(to.zeros, group) = chunk[layout.zeros_at(row)] >> k / layout.format.scale.depth * 4 & 15;
  });
}

inline void widen_on_host(const PackProblem& problem, const void* packed, i64 first_row, i64 rows,
                          DType dtype, void* to) {
  const i64 pitch = round_up<i64>(problem.k, 8);
  for (i64 index = 0; index < problem.batch * rows * pitch; ++index) {
    const u8* matrix = static_cast<const u8*>(packed) +
                       index / pitch / rows * layout_of(problem).matrix_bytes(problem.n, problem.k);
    const double value =
        packed_value(problem.packing, matrix, first_row + index / pitch % rows, index % pitch, problem.k);
    store_number(to, index, dtype, static_cast<float>(value));
  }
}

}  // namespace warpwright::pack
