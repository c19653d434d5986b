// The projection's backward pass, alone or fused with those of pre_mix and post_mix. For each tile of 8
// tokens:
//
//   X' is recomputed from X and y                     (fused; otherwise X' is X)
//   dW += dh x'^T                                     on tensor cores, into registers
//   G = W^T dh + kappa X' + dX' + p du                on tensor cores; the last two terms where given
//   dX, dy, dR and dq follow from G                   (fused; otherwise dX is G)
//
// Lane 4g + t holds tokens 2t and 2t + 1, and columns 4g to 4g + 3 of its warp's 32. That is both the layout
// in which the second product arrives and the one in which the first takes X', so nothing is transposed.
//
// The eight warps that compute never wait for each other. Four more store what they leave in a stage, add up
// their sums and refill it.
#pragma once

#include "kernels/mhc/slab.cuh"

namespace warpwright::mhc {

template <SlabConfig kConfig>
class SlabBackward {
  static constexpr int n = kConfig.streams;
  static constexpr int kRowTiles = kConfig.row_tiles();
  static constexpr bool kMixes = kConfig.mixes();
  static constexpr bool kAdds = kConfig.mode != SlabMode::project;
  // A box holds X, dX', y and du, as far as the mode has them. dX, dy and the sums replace X, y and dX'.
  static constexpr int kGivenRow = n;
  static constexpr int kSublayerRow = 2 * n;
  static constexpr int kMixedRow = 2 * n + 1;
  static constexpr int kRowBytes = kBackwardTokens * 128;
  static constexpr int kBoxBytes = kConfig.backward_box_bytes();
  static constexpr int kStageBytes = kMostBoxes * kBoxBytes;
  static constexpr int kRecordFloats = kConfig.record().floats();
  static constexpr int kRecordBytes = kBackwardTokens * kRecordFloats * 4;
  static constexpr int kSums = round_up(kConfig.token_sums(), 4);
  static constexpr int kWeightsAt = kConfig.stages * kStageBytes;
  static constexpr int kRecordsAt = kWeightsAt + kConfig.packed_weight_bytes();

  using Run = Packed<kConfig.element, 4>;
  using Values = float[2][n][4];  // by token, stream and column

 public:
  WW_DEVICE SlabBackward(const SlabBackwardParams& params, u8* smem)
      : params_(params),
        smem_(smem),
        slab_{params.in, ptx::shared_address(smem + kConfig.backward_smem_bytes() - kBarrierBytes)} {}

  WW_DEVICE void run() {
    slab_.init_barriers(2 * slab_.boxes);
    if (slab_.holds_weights()) {
      ptx::grow_registers<232>();
      if (slab_.computes()) compute_tiles();
    } else {
      ptx::shrink_registers<40>();
      serve_tiles();
    }
  }

 private:
  WW_DEVICE void compute_tiles() {
    pack_weights();
    if constexpr (kMixes) bias_ = slab_.template load_bias<4>(column());
    for (int i = 0; i < slab_.tiles; ++i) {
      slab_.wait(Event::loaded, i);
      compute(i);
      // TMA reads dX and dy next and would not otherwise see ordinary stores.
      ptx::fence_proxy_async();
      slab_.mark(Event::rewritten, i);
    }
    ptx::launch_dependents();
    write_weight_gradient();
  }

  WW_DEVICE void serve_tiles() const {
    if (slab_.has_box() && ptx::elect_one()) {
#pragma unroll 1
      for (int i = 0; i < kConfig.stages; ++i) load(i);
      ptx::wait_for_prior_grids();  // only for the one that writes the records
#pragma unroll 1
      for (int i = 0; i < kConfig.stages; ++i) load_records(i);
    }
    // A warp that nobody waits for could fall a whole phase behind.
    if (!kMixes && !slab_.has_box()) return;
    for (int i = 0; i < slab_.tiles; ++i) {
      slab_.wait(Event::rewritten, i);
      if (slab_.has_box() && ptx::elect_one()) store(i);
      if constexpr (kMixes) {
        write_token_sums(i);
        ptx::named_barrier(1, kServiceThreads);  // the sums lie in all the boxes
      }
      if (slab_.has_box() && ptx::elect_one()) {
        ptx::tma_store_wait_read<0>();
        load(i + kConfig.stages);
        load_records(i + kConfig.stages);
      }
    }
  }

  WW_DEVICE u8* box(int i, int which) const {
    return smem_ + slab_.stage(i) * kStageBytes + which * kBoxBytes;
  }
  WW_DEVICE const float* record(int i, int token) const {
    return reinterpret_cast<const float*>(smem_ + kRecordsAt + slab_.stage(i) * kRecordBytes) +
           token * kRecordFloats;
  }
  // In the warp's own columns of dX', which it has finished with.
  WW_DEVICE float* warp_sum(int i, int warp, int token, u32 index) const {
    return reinterpret_cast<float*>(box(i, warp / 2) + (kGivenRow + index / 16) * kRowBytes +
                                    ptx::swizzle_128(token * 128 + warp % 2 * 64 + index % 16 * 4));
  }
  WW_DEVICE uint4& packed_weights(int stream, int tile) const {
    return reinterpret_cast<uint4*>(smem_ +
                                    kWeightsAt)[(stream * kRowTiles + tile) * kProductThreads + threadIdx.x];
  }

  WW_DEVICE int token(int which) const { return slab_.lane % 4 * 2 + which; }
  WW_DEVICE int column() const { return slab_.first_column + slab_.warp * 32 + slab_.lane / 4 * 4; }
  // A lane handles two rows of W in each tile of eight.
  WW_DEVICE int weight_row(int held) const { return held / 2 * 8 + slab_.lane % 4 * 2 + held % 2; }
  WW_DEVICE u8* run_at(int i, int which, int row) const {
    return box(i, slab_.warp / 2) + row * kRowBytes +
           ptx::swizzle_128(token(which) * 128 + slab_.warp % 2 * 64 + slab_.lane / 4 * 8);
  }

  WW_DEVICE void load(int i) const {
    if (i >= slab_.tiles) return;
    const u32 barrier = slab_.barrier(Event::loaded, i);
    const auto fetch = [&](const TensorMap& map, int row) {
      const u32 to = ptx::shared_address(box(i, slab_.moved_box()) + row * kRowBytes);
      ptx::tma_load(to, &map, slab_.origin(i), barrier, params_.in.load_policy);
    };
    ptx::mbarrier_arrive_expect(barrier, kBoxBytes + (slab_.moved_box() == 0 ? kRecordBytes : 0));
    fetch(params_.x, 0);
    if constexpr (kAdds) fetch(params_.d_streams, kGivenRow);
    if constexpr (kMixes) {
      fetch(params_.y, kSublayerRow);
      fetch(params_.d_u, kMixedRow);
    }
  }

  WW_DEVICE void load_records(int i) const {
    if (i >= slab_.tiles || slab_.moved_box() != 0) return;
    const float* records = params_.records + i64{slab_.tile(i)} * kBackwardTokens * kRecordFloats;
    ptx::bulk_load(ptx::shared_address(record(i, 0)), records, kRecordBytes, slab_.barrier(Event::loaded, i));
  }

  WW_DEVICE void store(int i) const {
    const u32 from = ptx::shared_address(box(i, slab_.moved_box()));
    ptx::tma_store(&params_.d_x, slab_.origin(i), from);
    if constexpr (kMixes) ptx::tma_store(&params_.d_y, slab_.origin(i), from + kSublayerRow * kRowBytes);
    ptx::tma_store_commit();
  }

  // In fp32, W would not fit beside the stages. Each thread later reads only what it wrote.
  WW_DEVICE void pack_weights() {
    Floats<4> weights[n][2 * kRowTiles];
    slab_.load_weights(weights, [&](int held) { return int2{weight_row(held), column()}; });
    const PowerOfTwo scale = slab_.fp16_scale(weights);
    weight_scale_ = scale.value;
#pragma unroll
    for (int k = 0; k < n * kRowTiles; ++k) {
      const Floats<4>* rows = &weights[k % n][k / n * 2];
      const auto pair = [&](int c) {
        return ptx::pack<Element::fp16>(rows[0][c] * scale.inverse, rows[1][c] * scale.inverse);
      };
      packed_weights(k % n, k / n) = {pair(0), pair(1), pair(2), pair(3)};
    }
  }

  WW_DEVICE auto load_mix(int i, int which) const {
    const float* own = record(i, token(which));
    return PostMix<n>::at(own + kConfig.record().post(), own + kConfig.record().res(), 0);
  }

  WW_DEVICE void load_inputs(int i, int which, Run (&x)[n], float (&y)[4]) const {
#pragma unroll
    for (int stream = 0; stream < n; ++stream) x[stream] = Run::at(run_at(i, which, stream));
    if constexpr (kMixes) {
      const Run sublayer = Run::at(run_at(i, which, kSublayerRow));
#pragma unroll
      for (int c = 0; c < 4; ++c) y[c] = sublayer[c] + bias_[c];
    }
  }

  WW_DEVICE void compute(int i) {
    Values values;
    float sums[2 * greater(kSums, 4)] = {};
    find_projected_streams(i, values);
    add_weight_gradient(i, values);
    turn_into_gradient(i, values, sums);
    if constexpr (kMixes) {
      // Makes the compiler read X, y and the gates again. Held all this while, they would spill.
      __syncwarp();
      undo_post_mix(i, values, sums);
    } else {
#pragma unroll
      for (int k = 0; k < 2 * n; ++k) {
        Run::from([&](int c) { return values[k / n][k % n][c]; }).store(run_at(i, k / n, k % n));
      }
    }
  }

  WW_DEVICE void find_projected_streams(int i, Values& values) const {
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      Run x[n];
      float y[4];
      load_inputs(i, which, x, y);
      if constexpr (kMixes) {
        const auto mix = load_mix(i, which);
#pragma unroll
        for (int k = 0; k < 4 * n; ++k) {
          values[which][k / 4][k % 4] = rounded<kConfig.element>(mix.forward(x, y[k % 4], k / 4, k % 4));
        }
      } else {
#pragma unroll
        for (int k = 0; k < 4 * n; ++k) values[which][k / 4][k % 4] = x[k / 4][k % 4];
      }
    }
  }

  WW_DEVICE void add_weight_gradient(int i, const Values& x) {
#pragma unroll
    for (int tile = 0; tile < kRowTiles; ++tile) {
      const int row = tile * 8 + slab_.lane / 4;
      const float2 d_h{record(i, token(0))[row], record(i, token(1))[row]};
#pragma unroll
      for (int k = 0; k < 2 * n; ++k) {
        const int stream = k / 2;
        const int c = k % 2 * 2;
        const float4 a{x[0][stream][c], x[0][stream][c + 1], x[1][stream][c], x[1][stream][c + 1]};
        ptx::mma_tf32(d_weight_[stream][tile][k % 2], a, d_h);
      }
    }
  }

  // From X' to G. In the delayed variant dp goes to `sums`, behind dR and dq.
  WW_DEVICE void turn_into_gradient(int i, Values& values, float* sums) const {
    const float* operand = record(i, slab_.lane / 4);
    const float inverse = operand[kConfig.record().scales() + 1];
    u32 d_h[kRowTiles];
#pragma unroll
    for (int tile = 0; tile < kRowTiles; ++tile) {
      const auto pair = Floats<2>::at(operand + weight_row(2 * tile));
      d_h[tile] = ptx::pack<Element::fp16>(pair[0] * inverse, pair[1] * inverse);
    }
    Floats<4> scales[2];
    Floats<greater(n, 2)> pre[2];
    Run d_u[2];
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      scales[which] = Floats<4>::at(record(i, token(which)) + kConfig.record().scales());
      if constexpr (kMixes) {
        pre[which] = Floats<n>::at(record(i, token(which)) + kConfig.record().pre());
        d_u[which] = Run::at(run_at(i, which, kMixedRow));
      }
    }

#pragma unroll
    for (int stream = 0; stream < n; ++stream) {
      float products[2][4] = {};
#pragma unroll
      for (int tile = 0; tile < kRowTiles; ++tile) {
        const uint4 weights = packed_weights(stream, tile);
        ptx::mma_k8<Element::fp16>(products[0], weights.x, weights.y, d_h[tile]);
        ptx::mma_k8<Element::fp16>(products[1], weights.z, weights.w, d_h[tile]);
      }
#pragma unroll
      for (int which = 0; which < 2; ++which) {
        const Run given = kAdds ? Run::at(run_at(i, which, kGivenRow + stream)) : Run{};
#pragma unroll
        for (int c = 0; c < 4; ++c) {
          float& value = values[which][stream][c];
          if constexpr (kConfig.mode == SlabMode::delayed) {
            sums[which * kSums + n * n + n + stream] += d_u[which][c] * value;
          }
          value = kAdds ? fmaf(scales[which][2], value, given[c]) : scales[which][2] * value;
          if constexpr (kMixes) value = fmaf(pre[which][stream], d_u[which][c], value);
          value = fmaf(scales[which][0] * weight_scale_, products[c / 2][c % 2 * 2 + which], value);
        }
      }
    }
  }

  WW_DEVICE void undo_post_mix(int i, const Values& g, float* sums) const {
    Run d_x[2][n], d_y[2];
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      Run x[n];
      float y[4];
      load_inputs(i, which, x, y);
      load_mix(i, which).backward(g[which], x, y, d_x[which], d_y[which], sums + which * kSums);
    }
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      d_y[which].store(run_at(i, which, kSublayerRow));
#pragma unroll
      for (int stream = 0; stream < n; ++stream) d_x[which][stream].store(run_at(i, which, stream));
    }
    // Eight lanes share two tokens. Each ends with a quarter of one token's sums.
    fold_lanes<2 * kSums>(sums, 16);
    fold_lanes<kSums>(sums, 8);
    fold_lanes<kSums / 2>(sums, 4);
    const int first = slab_.lane / 4 % 4 * (kSums / 4);
#pragma unroll
    for (int k = 0; k < kSums / 4; ++k) *warp_sum(i, slab_.warp, token(slab_.lane / 16), first + k) = sums[k];
  }

  // Each thread adds up n neighbouring sums of one token.
  WW_DEVICE void write_token_sums(int i) const {
    const int in_tile = threadIdx.x % kServiceThreads / (kSums / n);
    const int index = threadIdx.x % kServiceThreads % (kSums / n) * n;
    const int at = slab_.tile(i) * kBackwardTokens + in_tile;
    if (in_tile >= kBackwardTokens || index >= kConfig.token_sums() || at >= params_.in.tokens) return;
    Floats<n> sum{};
#pragma unroll 1
    for (int which = 0; which < slab_.boxes; ++which) {
      const auto left = Floats<n>::at(warp_sum(i, 2 * which, in_tile, index));
      const auto right = Floats<n>::at(warp_sum(i, 2 * which + 1, in_tile, index));
#pragma unroll
      for (int k = 0; k < n; ++k) sum[k] += left[k] + right[k];
    }
    const i64 entry = i64{slab_.index} * params_.in.tokens + at;
    float* gate_gradients = index == n * n ? params_.d_post : params_.d_pre;
    sum.store(index < n * n ? params_.d_res + entry * n * n + index : gate_gradients + entry * n);
  }

  WW_DEVICE void write_weight_gradient() const {
    float* out = params_.d_weight + blockIdx.y * slab_.weight_offset(kConfig.rows, 0, 0);
#pragma unroll
    for (int k = 0; k < n * 2 * kRowTiles; ++k) {
      const int stream = k % n;
      const int held = k / n;
      if (!slab_.has_weights(weight_row(held), column())) continue;
      const auto& sums = d_weight_[stream][held / 2];
      const int odd = held % 2;
      Floats<4>{{sums[0][odd], sums[0][2 + odd], sums[1][odd], sums[1][2 + odd]}}.store(
          out + slab_.weight_offset(weight_row(held), stream, column()));
    }
  }

  const SlabBackwardParams& params_;
  u8* smem_;
  Slab<kConfig, kBackwardTokens, kProductThreads / 32> slab_;
  Floats<4> bias_;
  float weight_scale_;
  float d_weight_[n][kRowTiles][2][4] = {};  // by stream, tile of rows and pair of columns
};

template <SlabConfig kConfig>
WW_DEVICE void slab_backward(const SlabBackwardParams& params) {
  extern __shared__ __align__(1024) u8 smem[];
  SlabBackward<kConfig>(params, smem).run();
}

}  // namespace warpwright::mhc
