// The projection, alone or fused with the post_mix before it and the pre_mix after it. For each tile of 16
// tokens:
//
//   1. Sixteen threads a token turn X into X' in shared memory, from where the copy engine stores it.
//   2. Each warp multiplies 32 columns of every stream by the weights in its registers, in TF32, which holds
//   both
//      stream types exactly.
//   3. The warps' sums are added and written out for gates_forward.
//   4. `lag` tiles later the other blocks' sums have arrived, and X', still in shared memory, is mixed into
//   u.
#pragma once

#include "kernels/mhc/gate_exchange.cuh"
#include "kernels/mhc/slab.cuh"

namespace warpwright::mhc {

template <SlabConfig kConfig>
class SlabForward {
  static constexpr int n = kConfig.streams;
  static constexpr int kRowTiles = kConfig.row_tiles();
  static constexpr bool kMixes = kConfig.mixes();
  static constexpr int kStreamBytes = kForwardTokens * 128;
  static constexpr int kBoxBytes = kConfig.forward_box_bytes();
  static constexpr int kStageBytes = kMostBoxes * kBoxBytes;
  static constexpr int kPartialFloats = kConfig.partial_floats();
  static constexpr int kGates = greater(n, 2);  // a flat projection has one stream, and mixes nothing
  static_assert(kConfig.lag >= 1 && kConfig.lag < kConfig.stages);
  using Run = Packed<kConfig.element, 8>;

 public:
  WW_DEVICE SlabForward(const SlabForwardParams& params, u8* smem)
      : params_(params),
        smem_(smem),
        slab_{params.in, ptx::shared_address(smem + kConfig.forward_smem_bytes() - kBarrierBytes)} {}

  WW_DEVICE void run() {
    slab_.set_up(warp_sums(0, 0), (kMixes ? 1 : 2) * 2 * kMostBoxes * kPartialFloats);
    if (slab_.moves()) load(0);
    load_weights();
    if constexpr (kMixes) {
      fetch_gates(0);
#pragma unroll
      for (int turn = 0; turn < 2; ++turn) bias_[turn] = slab_.template load_bias<8>(mixed_column(turn));
    }
    // Only now, or the weights would queue behind a whole ring of tiles.
    if (slab_.moves()) {
#pragma unroll 1
      for (int i = 1; i < kConfig.stages; ++i) load(i);
    }
    fold_weights();

    if constexpr (kConfig.mode == SlabMode::step) {
      run_step();
    } else if constexpr (kMixes) {
      run_mixed();
    } else {
      run_projection();
    }
    // Shared memory must outlive the stores that read it.
    if (kMixes && slab_.moves()) ptx::tma_store_wait_read<0>();
  }

 private:
  // The warps' sums alternate between two buffers, so one barrier a tile is enough.
  WW_DEVICE void run_projection() {
    for (int i = 0; i < slab_.tiles; ++i) {
      slab_.wait_for(i);
      project(i);
      __syncthreads();
      if (slab_.moves()) load(i + kConfig.stages);
      write_partials(i);
    }
  }

  WW_DEVICE void run_mixed() {
    for (int i = 0; i < slab_.tiles; ++i) {
      post_mix(i);
      if constexpr (kConfig.mode == SlabMode::delayed) pre_mix(i, given_pre_);
      store_and_project(i);
    }
  }

  WW_DEVICE void run_step() {
    GateExchange<n> exchange(params_);
    for (int i = 0; i < slab_.tiles + kConfig.lag; ++i) {
      const int behind = i - kConfig.lag;
      if (behind >= 0) exchange.request(mixed_token(behind));
      if (i < slab_.tiles) post_mix(i);
      if (behind >= 0) pre_mix(behind, exchange.collect(mixed_token(behind)));
      if (i >= slab_.tiles) continue;
      store_and_project(i);

      const int item = threadIdx.x - kSlabThreads / 2;  // the first half is busy with write_partials
      if (item >= 0 && item < kForwardTokens * (n + 1)) {
        const int token = item / (n + 1);
        const int word = item % (n + 1);
        const int index = word < n ? partial_index(kForwardTokens, token, word) : kRowTiles * 128 + token;
        float sum = 0.0F;
#pragma unroll
        for (int warp = 0; warp < 2 * kMostBoxes; ++warp) sum += warp_sums(i, warp)[index];
        exchange.publish(i64{slab_.tile(i)} * kForwardTokens + token, word, sum);
      }
    }
  }

  WW_DEVICE void store_and_project(int i) {
    fetch_gates(i + 1);
    // X' is whole, tile i - lag has had its last reader, and so have the warps' sums of tile i - 1.
    __syncthreads();
    if (slab_.moves()) {
      ptx::tma_store(&params_.x_out, slab_.origin(i), ptx::shared_address(box(i, slab_.moved_box())));
      ptx::tma_store_commit();
      if (i >= kConfig.lag) {
        ptx::tma_store_wait_read<kConfig.lag>();
        load(i - kConfig.lag + kConfig.stages);
      }
    }
    project(i);
    __syncthreads();
    write_partials(i);
  }

  WW_DEVICE u8* box(int i, int which) const {
    return smem_ + static_cast<u32>(i) % kConfig.stages * kStageBytes + which * kBoxBytes;
  }

  WW_DEVICE float* warp_sums(int i, int warp) const {
    const int buffer = kMixes ? 0 : i % 2;
    return reinterpret_cast<float*>(smem_ + kConfig.stages * kStageBytes) +
           (buffer * 2 * kMostBoxes + warp) * kPartialFloats;
  }

  WW_DEVICE void load(int i) const {
    if (i >= slab_.tiles) return;
    const u32 to = ptx::shared_address(box(i, slab_.moved_box()));
    ptx::mbarrier_arrive_expect(slab_.barrier(i), kBoxBytes);
    ptx::tma_load(to, &params_.x, slab_.origin(i), slab_.barrier(i), params_.in.load_policy);
    if constexpr (kMixes) {
      ptx::tma_load(to + n * kStreamBytes, &params_.y, slab_.origin(i), slab_.barrier(i),
                    params_.in.load_policy);
    }
  }

  // Mixing: a thread takes one token and, in each of two turns, eight columns of one box.

  WW_DEVICE i64 mixed_token(int i) const { return i64{slab_.tile(i)} * kForwardTokens + threadIdx.x / 16; }
  static WW_DEVICE int mixed_box(int turn) { return 2 * turn + threadIdx.x / 8 % 2; }
  WW_DEVICE int mixed_column(int turn) const {
    return slab_.first_column + mixed_box(turn) * kBoxColumns + threadIdx.x % 8 * 8;
  }
  WW_DEVICE u8* mixed_run(int i, int turn, int stream) const {
    return box(i, mixed_box(turn)) + stream * kStreamBytes +
           ptx::swizzle_128(threadIdx.x / 16 * 128 + threadIdx.x % 8 * 16);
  }

  WW_DEVICE void fetch_gates(int i) {
    const i64 token = lesser<i64>(mixed_token(i), params_.in.tokens - 1);
    mix_ = PostMix<kGates>::at(params_.post, params_.res, token);
    if constexpr (kConfig.mode == SlabMode::delayed) given_pre_ = Floats<n>::at(params_.pre + token * n);
  }

  WW_DEVICE void post_mix(int i) const {
    slab_.wait_for(i);
    Run x[2][n], y[2];
#pragma unroll
    for (int turn = 0; turn < 2; ++turn) {
      y[turn] = Run::at(mixed_run(i, turn, n));
#pragma unroll
      for (int stream = 0; stream < n; ++stream) x[turn][stream] = Run::at(mixed_run(i, turn, stream));
    }
#pragma unroll
    for (int turn = 0; turn < 2; ++turn) {
      if (mixed_box(turn) >= slab_.boxes) continue;
#pragma unroll
      for (int j = 0; j < n; ++j) {
        Run::from([&](int c) {
          return mix_.forward(x[turn], y[turn][c] + bias_[turn][c], j, c);
        }).store(mixed_run(i, turn, j));
      }
    }
    // The copy engine reads X' next and would not otherwise see ordinary stores.
    ptx::fence_proxy_async();
  }

  // Reads only what this thread's post_mix wrote.
  WW_DEVICE void pre_mix(int i, const Floats<kGates>& pre) const {
    const i64 token = mixed_token(i);
    Run x[2][n];
#pragma unroll
    for (int k = 0; k < 2 * n; ++k) x[k / n][k % n] = Run::at(mixed_run(i, k / n, k % n));
#pragma unroll
    for (int turn = 0; turn < 2; ++turn) {
      const int column = mixed_column(turn);
      if (mixed_box(turn) < slab_.boxes && column < params_.in.columns && token < params_.in.tokens) {
        mix_down(x[turn], pre).store(params_.u + token * params_.in.columns + column);
      }
    }
  }

  // Projecting: lane 4g + t takes tokens 2g and 2g + 1, and eight columns. A sum may take its terms in any
  // order, so the columns are dealt out for conflict-free 16-byte reads, and the weights are fetched to
  // match.

  WW_DEVICE int projected_run() const {
    const int t = slab_.lane % 4;
    return t % 2 + slab_.warp % 2 * 2 + t / 2 * 4;
  }
  WW_DEVICE int projected_column() const {
    if (!slab_.computes()) return params_.in.columns;
    return slab_.first_column + slab_.warp / 2 * kBoxColumns + projected_run() * 8;
  }

  WW_DEVICE void load_weights() {
#pragma unroll
    for (int k = 0; k < n * kRowTiles; ++k) {
      const int row = k % kRowTiles * 8 + slab_.lane / 4;
      weights_[k / kRowTiles][k % kRowTiles] =
          slab_.template load_weights<8>(row, k / kRowTiles, projected_column());
    }
  }

  WW_DEVICE void fold_weights() {
    slab_.apply_norm_weight(weights_, projected_column());
#pragma unroll
    for (int k = 0; k < n * kRowTiles * 8; ++k) {
      float& weight = weights_[k / 8 / kRowTiles][k / 8 % kRowTiles][k % 8];
      weight = ptx::round_to_tf32(weight);
    }
  }

  WW_DEVICE void project(int i) const {
    if (!slab_.computes()) return;
    Run x[n][2];
#pragma unroll
    for (int k = 0; k < 2 * n; ++k) {
      const int token = slab_.lane / 4 * 2 + k % 2;
      x[k / 2][k % 2] = Run::at(box(i, slab_.warp / 2) + k / 2 * kStreamBytes +
                                ptx::swizzle_128(token * 128 + projected_run() * 16));
    }
    // Two chains of sums, since each product waits for the one before it.
    constexpr int kChains = kRowTiles > 3 ? 1 : 2;
    float h[kChains][kRowTiles][4] = {};
    float squares[4] = {};
#pragma unroll
    for (int stream = 0; stream < n; ++stream) {
#pragma unroll
      for (int c = 0; c < 8; c += 2) {
        const float4 a{x[stream][0][c], x[stream][1][c], x[stream][0][c + 1], x[stream][1][c + 1]};
        squares[0] = fmaf(a.x, a.x, squares[0]);
        squares[1] = fmaf(a.y, a.y, squares[1]);
        squares[2] = fmaf(a.z, a.z, squares[2]);
        squares[3] = fmaf(a.w, a.w, squares[3]);
#pragma unroll
        for (int tile = 0; tile < kRowTiles; ++tile) {
          ptx::mma_tf32(h[c / 2 % kChains][tile], a,
                        {weights_[stream][tile][c], weights_[stream][tile][c + 1]});
        }
      }
    }

    float* sums = warp_sums(i, slab_.warp);
#pragma unroll
    for (int tile = 0; tile < kRowTiles; ++tile) {
      Floats<4> sum;
#pragma unroll
      for (int k = 0; k < 4; ++k)
        sum[k] = kChains == 1 ? h[0][tile][k] : h[0][tile][k] + h[kChains - 1][tile][k];
      sum.store(sums + tile * 128 + slab_.lane * 4);
    }
    const Floats<2> both{{lane_sum<4>(squares[0] + squares[2]), lane_sum<4>(squares[1] + squares[3])}};
    if (slab_.lane % 4 == 0) both.store(sums + kRowTiles * 128 + slab_.lane / 2);
  }

  WW_DEVICE void write_partials(int i) const {
    float* out = params_.partials + (i64{slab_.tile(i)} * gridDim.x + blockIdx.x) * kPartialFloats;
#pragma unroll
    for (int base = 0; base < kPartialFloats; base += 4 * kSlabThreads) {
      const int index = base + 4 * threadIdx.x;
      if (index >= kPartialFloats) break;
      slab_.template add_warps<4>(warp_sums(i, 0) + index, kPartialFloats).store(out + index);
    }
  }

  const SlabForwardParams& params_;
  u8* smem_;
  Slab<kConfig, kForwardTokens> slab_;
  Floats<8> weights_[n][kRowTiles];
  Floats<8> bias_[2];
  PostMix<kGates> mix_;  // fetched a tile ahead, like given_pre_
  Floats<kGates> given_pre_;
};

template <SlabConfig kConfig>
WW_DEVICE void slab_forward(const SlabForwardParams& params) {
  extern __shared__ __align__(1024) u8 smem[];
  SlabForward<kConfig>(params, smem).run();
}

}  // namespace warpwright::mhc
