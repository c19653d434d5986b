// Utility kernels that visit each element once. They run on any GPU.
#pragma once

#include "kernels/gemm/activation.cuh"
#include "kernels/ptx/convert.cuh"
#include "kernels/util/params.hpp"

namespace warpwright::util {

template <class Visit>
WW_DEVICE void for_each_index(i64 count, Visit visit) {
  const i64 stride = static_cast<i64>(gridDim.x) * kThreads;
  for (i64 i = static_cast<i64>(blockIdx.x) * kThreads + threadIdx.x; i < count; i += stride) visit(i);
}

// Calls visit(packed index, batch, row, column).
template <class Visit>
WW_DEVICE void for_each_element(const Extents& extents, Visit visit) {
  for_each_index(extents.count(), [&](i64 i) {
    const i64 line = i / extents.columns;
    const i64 batch = line / extents.rows;
    visit(i, batch, line - batch * extents.rows, i - line * extents.columns);
  });
}

// Cuts a value down to an 8-bit type in plain arithmetic, since older GPUs have no instruction for it.
WW_DEVICE u8 cut_to_byte(Element type, float value) {
  if (type == Element::int8) return static_cast<u8>(lesser(127, greater(-128, __float2int_rn(value))));
  if (type == Element::e5m2) return static_cast<u8>(ptx::pack<Element::fp16>(value, 0.0F) >> 8);
  const u32 half = ptx::pack<Element::fp16>(value / 256.0F, 0.0F);
  return static_cast<u8>((half >> 8 & 0x80) | lesser(0x7EU, (half & 0x7FFF) >> 7));
}

// The SplitMix64 mixer.
WW_DEVICE u64 random_bits(u64 seed, i64 index) {
  u64 bits = (seed << 48) + (index + 1) * 0x9E3779B97F4A7C15;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

// Even codes and zero points, and scales from half of the given one to one and a half.
WW_DEVICE void fill_packed(const FillPackedParams& params) {
  const PackedLayout layout = params.layout;
  for_each_index(params.bytes / 2, [&](i64 i) {
    const u64 bits = random_bits(params.seed, i);
    const i64 place = 2 * i % layout.chunk_bytes();
    const auto scale = [&](int byte) { return params.scale * (0.5F + (bits >> 8 * byte & 255) / 256.0F); };
    u16& stored = static_cast<u16*>(params.data)[i];
    if (place < layout.scales_start() || place >= layout.zeros_start()) {
      stored = static_cast<u16>(bits);
    } else if (layout.has_zeros()) {
      ptx::store_element(layout.format.scale.element, params.data, i, scale(0));
    } else {
      stored = static_cast<u16>(__float_as_uint(scale(0)) >> 23 | __float_as_uint(scale(1)) >> 23 << 8);
    }
  });
}

// Normal values, by the Box-Muller transform.
WW_DEVICE void fill(const FillParams& params) {
  for_each_index(params.count, [&](i64 i) {
    const u64 bits = random_bits(params.seed, i);
    const float radius = sqrtf(-2.0F * logf(static_cast<float>((bits >> 40) + 1) * 0x1p-24F));
    const float turn = static_cast<float>(bits & 0xFFFFFF) * 0x1p-23F;
    const float value = params.scale * radius * cospif(turn);
    if (warpwright::bits(params.type) == 8) {
      static_cast<u8*>(params.data)[i] = cut_to_byte(params.type, value);
    } else {
      ptx::store_element(params.type, params.data, i, value);
    }
  });
}

template <gemm::EpilogueSpec kEpilogue>
WW_DEVICE void finish_with(const FinishParams& params) {
  using enum gemm::Step;
  for_each_element(params.extents, [&](i64, i64 batch, i64 row, i64 column) {
    const auto at = [&](const View& view, i64 in_column) {
      return view.data == nullptr
                 ? 0.0F
                 : ptx::load_element(view.type, view.data, view.index(batch, row, in_column));
    };
    const auto biased = [&](i64 in_column) {
      const float bias =
          params.bias == nullptr ? 0.0F : ptx::load_element(params.out.type, params.bias, in_column);
      if (params.a_scales.data == nullptr) return at(params.product, in_column) + bias;
      const float scale = *params.a_scales.at(batch, row, 0) * *params.b_scales.at(batch, in_column, 0);
      return params.alpha * (at(params.product, in_column) * scale) + bias;
    };
    float value = 0;
    constexpr gemm::EpilogueSpec kList = kEpilogue;
#pragma unroll
    for (const gemm::Step step : kList.steps) {
      if (step == alpha_bias) value = biased(column);
      if (step == activate || step == gate) value = gemm::activate(params.epilogue.activation, value);
      if (step == gate)
        value *= gemm::up_factor(params.epilogue.activation, biased(params.extents.columns + column));
      if (step == add) value += params.beta * at(params.addend, column);
    }
    ptx::store_element(params.out.type, params.out.data, params.out.index(batch, row, column), value);
  });
}

// A thread has one element at a time, which is too little work to pay for reading steps at run time. So the
// two fullest epilogues are compiled in, and serve for the rest.
WW_DEVICE void finish(const FinishParams& params) {
  if (params.epilogue.columns_in() > 1) return finish_with<gemm::epilogue_of(true, true)>(params);
  finish_with<gemm::epilogue_of(true, false)>(params);
}

WW_DEVICE void gather(const GatherParams& params) {
  const auto copy = [](const Gathering& scales) {
    for_each_index(scales.runs * scales.pitch, [&](i64 i) {
      const i64 run = i / scales.pitch;
      const i64 value = i - run * scales.pitch;
      scales.to[i] =
          value < scales.length ? scales.from[run * scales.run_stride + value * scales.value_stride] : 0.0F;
    });
  };
  copy(params.a);
  copy(params.b);
}

WW_DEVICE void compare(const CompareParams& params) {
  using Counter = unsigned long long;
  const View& got = params.got;
  Counter wrong = 0;
  Counter last_wrong = 0;
  for_each_element(params.extents, [&](i64 i, i64 batch, i64 row, i64 column) {
    const float wanted = params.wanted[i];
    const float error = fabsf(ptx::load_element(got.type, got.data, got.index(batch, row, column)) - wanted);
    if (error <= params.relative * fabsf(wanted) + params.absolute) return;
    ++wrong;
    last_wrong = i;
  });
  u32 written = 0;
  for_each_index(params.buffer_elements, [&](i64 i) {
    written += got.type == Element::fp32 ? static_cast<const u32*>(got.data)[i] != ~0U
                                         : static_cast<const u16*>(got.data)[i] != 0xFFFF;
  });
  for (int lanes = 16; lanes > 0; lanes /= 2) written += __shfl_xor_sync(~0U, written, lanes);
  if (threadIdx.x % 32 == 0) atomicAdd(reinterpret_cast<Counter*>(&params.result->written), Counter{written});
  if (wrong == 0) return;
  atomicAdd(reinterpret_cast<Counter*>(&params.result->wrong), wrong);
  atomicMax(reinterpret_cast<Counter*>(&params.result->last_wrong), last_wrong);
}

}  // namespace warpwright::util
