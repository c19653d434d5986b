// From the joined product to q, k and v, with the norms of heads and RoPE, and back.
//
// The grid's y picks q, k or v. A team of head size / 16 threads takes one head at a time, and each thread
// holds a vector from either half, so that a rotation's pairs lie in its own registers.
#pragma once

#include "kernels/training/norm.cuh"

namespace warpwright::training {

struct Halves {
  Floats low, high;
};

// A thread's place in one head of one token.
struct Place {
  i64 joined, apart, angle;
};

template <Element kType>
struct Team {
  const RopeParams& params;
  int half = params.head_size / 2;
  u32 size = half / kVector;
  i64 part = (i64{blockIdx.x} * kThreads + threadIdx.x) / size;
  int column = threadIdx.x % size * kVector;
  bool rotates = blockIdx.y < 2;
  const Heads& heads = params.heads[blockIdx.y];
  const Norm& norm = params.norms[rotates ? blockIdx.y : 0];
  bool normalizes = rotates && norm.weight.data != nullptr;

  // Teams of one warp may have different numbers of heads, so each names its own lanes.
  WW_DEVICE float sum(float value) const {
    const u32 lanes = ~0U >> (32 - size) << (threadIdx.x % 32 / size * size);
    for (u32 distance = size / 2; distance > 0; distance /= 2)
      value += __shfl_xor_sync(lanes, value, distance);
    return value;
  }

  WW_DEVICE float dot(const Halves& a, const Halves& b) const {
    return sum(training::dot(a.low, b.low) + training::dot(a.high, b.high));
  }

  WW_DEVICE Halves read(const Array& array, i64 index, int to_high) const {
    const Stored low = load(array, index);
    const Stored high = load(array, index + to_high);
    return {widen(array, low), widen(array, high)};
  }

  WW_DEVICE Halves read(void* data, i64 index) const { return read({data, kType}, index, half); }

  WW_DEVICE Halves read_angles(const Array& array, const Place& place) const {
    return read(array, place.angle, params.angles - half);
  }

  WW_DEVICE Halves gains() const { return {gains_of(norm, column), gains_of(norm, column + half)}; }

  WW_DEVICE void write(const Array& array, i64 index, const Halves& values) const {
    store(array, index, values.low);
    store(array, index + half, values.high);
  }

  template <class Work>
  WW_DEVICE void for_each_head(Work work) const {
    const int queries = params.heads[0].count;
    const int keys = params.heads[1].count;
    const int before = (blockIdx.y > 0 ? queries : 0) + (blockIdx.y > 1 ? keys : 0);
    const u32 count = params.sequences * params.length * heads.count;
    for (u32 number = part; number < count; number += params.parts) {
      const u32 token = number / heads.count;
      const u32 head = number % heads.count;
      const u32 sequence = token / params.length;
      const u32 position = token % params.length;
      work(Place{
          (i64{token} * (queries + keys + params.heads[2].count) + before + head) * params.head_size + column,
          sequence * heads.sequence_stride + position * heads.token_stride + head * heads.head_stride +
              column,
          sequence * params.angles_stride + i64{position} * params.angles + column});
    }
  }
};

// a b factor + c other.
WW_DEVICE Halves mix(const Halves& a, const Halves& b, float factor, const Halves& c = {}, float other = 0) {
  return {each([&](int i) { return a.low.at[i] * factor * b.low.at[i] + c.low.at[i] * other; }),
          each([&](int i) { return a.high.at[i] * factor * b.high.at[i] + c.high.at[i] * other; })};
}

template <Element kType>
WW_DEVICE void rope(const RopeParams& params) {
  const Team<kType> team{params};
  if (team.part >= params.parts) return;
  team.for_each_head([&](const Place& place) {
    Halves x = team.read(params.joined.data, place.joined);
    if (team.normalizes) x = mix(x, team.gains(), inverse_rms(team.norm, team.dot(x, x), params.head_size));
    if (team.rotates) {
      const Halves cos = team.read_angles(params.cos, place);
      const Halves sin = team.read_angles(params.sin, place);
      x = {each([&](int i) { return x.low.at[i] * cos.low.at[i] - x.high.at[i] * sin.low.at[i]; }),
           each([&](int i) { return x.high.at[i] * cos.high.at[i] + x.low.at[i] * sin.high.at[i]; })};
    }
    team.write({team.heads.data, kType}, place.apart, x);
  });
}

template <Element kType, bool kNorms>
WW_DEVICE void rope_gradient(const RopeParams& params) {
  const Team<kType> team{params};
  if (team.part >= params.parts) return;
  const bool normalizes = kNorms && team.normalizes;
  Halves partial{};
  team.for_each_head([&](const Place& place) {
    Halves dy = team.read(team.heads.data, place.apart);
    const Halves x = normalizes ? team.read(params.joined.data, place.joined) : Halves{};
    if (team.rotates) {
      const Halves cos = team.read_angles(params.cos, place);
      const Halves sin = team.read_angles(params.sin, place);
      dy = {each([&](int i) { return dy.low.at[i] * cos.low.at[i] + dy.high.at[i] * sin.high.at[i]; }),
            each([&](int i) { return dy.high.at[i] * cos.high.at[i] - dy.low.at[i] * sin.low.at[i]; })};
    }
    if (normalizes) {
      const Halves gains = team.gains();
      const float inverse = inverse_rms(team.norm, team.dot(x, x), params.head_size);
      const float pull = pull_of(inverse, team.dot(x, mix(dy, gains, 1)), params.head_size);
      partial = mix(dy, x, inverse, partial, 1);
      dy = mix(dy, gains, inverse, x, -pull);
    }
    team.write({params.joined_gradient, kType}, place.joined, dy);
  });
  if (normalizes && team.norm.partials != nullptr)
    team.write({team.norm.partials, Element::fp32}, team.part * params.head_size + team.column, partial);
}

}  // namespace warpwright::training
