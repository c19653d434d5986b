// The projection, alone or fused with the post_mix before it and the pre_mix after it. For each tile:
//
//   1. Sixteen threads a token turn X into X' in shared memory, from where TMA stores it.
//   2. Each warp multiplies 32 columns of every stream by the weights in its registers.
//   3. The warps' sums are added and written out for gates_forward.
//   4. `lag` tiles later the other blocks' sums have arrived, and X', still on chip, is mixed into u. If they
//      never do, gates_forward makes up for it.
//
// Eight warps mix (1 and 4) while eight others project (2 and 3), so that each kind fills the other's waits.
// With nothing to mix, four further warps take over step 3 and the copies.
#pragma once

#include "kernels/mhc/exchange.cuh"
#include "kernels/mhc/slab.cuh"

namespace warpwright::mhc {

template <SlabConfig kConfig>
class SlabForward {
  static constexpr int n = kConfig.streams;
  static constexpr int kRowTiles = kConfig.row_tiles();
  static constexpr bool kMixes = kConfig.mixes();
  static constexpr int kWarps = kProductThreads / 32;
  static constexpr int kTerms = kConfig.element == Element::bf16 ? 2 : 1;
  static constexpr int kGatesAhead = 3;  // tiles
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
    // Warps without a box never write their sums, so those are cleared here and then added like the others.
    if (slab_.boxes < kMostBoxes) {
#pragma unroll 1
      for (int i = 4 * threadIdx.x; i < 2 * kWarps * kPartialFloats; i += 4 * kConfig.forward_threads()) {
        Floats<4>{}.store(warp_sums(0, 0) + i);
      }
    }
    slab_.init_barriers(kWarps);
    if (slab_.holds_weights()) {
      if constexpr (kMixes) ptx::grow_registers<152>();
      project_tiles();
    } else if constexpr (kMixes) {
      ptx::shrink_registers<104>();
      mix_tiles();
    } else {
      fill_ring();
      for (int i = 0; i < slab_.tiles; ++i) {
        meet();
        serve(i);
      }
    }
  }

 private:
  WW_DEVICE void project_tiles() {
    if constexpr (kMixes) fill_ring();
    if (slab_.computes()) pack_weights();
    ptx::wait_for_prior_grids();  // only for the one that clears the exchange
    for (int i = 0; i < slab_.tiles; ++i) {
      if constexpr (kMixes) {
        slab_.wait(Event::rewritten, i);
        store(i);
      } else {
        slab_.wait(Event::loaded, i);
      }
      project(i);
      meet();
      if constexpr (kMixes) serve(i);
    }
    ptx::launch_dependents();
    // Shared memory must outlive the stores that read it.
    if (kMixes && slab_.has_box() && ptx::elect_one()) ptx::tma_store_wait_read<0>();
  }

  // The warps' sums alternate between two buffers, so one barrier a tile is enough.
  static WW_DEVICE void meet() { ptx::named_barrier(1, kProductThreads + (kMixes ? 0 : kServiceThreads)); }

  WW_DEVICE void store(int i) const {
    if (slab_.has_box() && ptx::elect_one()) {
      const u32 from = ptx::shared_address(box(i, slab_.moved_box()));
      ptx::tma_store_with_policy(&params_.x_out, slab_.origin(i), from, params_.in.load_policy);
      ptx::tma_store_commit();
    }
  }

  WW_DEVICE void serve(int i) const {
    if (slab_.has_box() && ptx::elect_one()) {
      if constexpr (kMixes) {
        if constexpr (kConfig.mode == SlabMode::step) slab_.wait(Event::released, i);
        ptx::tma_store_wait_read<kConfig.lag>();
        if (i >= kConfig.lag) load(i - kConfig.lag + kConfig.stages);
      } else {
        load(i + kConfig.stages);
      }
    }
    if (!kMixes || threadIdx.x < kServiceThreads) write_partials(i);
  }

  WW_DEVICE void mix_tiles() {
    fetch_gates(0);
    for (int i = 1; i < kGatesAhead; ++i) prefetch_gates(i);
    if constexpr (kConfig.mode == SlabMode::step) {
      const PreGates<n> gates(params_.alpha, params_.beta);
      Collector<n> collector(params_.exchange, params_.in.slabs);
      ptx::wait_for_prior_grids();
      for (int i = 0; i < slab_.tiles + kConfig.lag; ++i) {
        if (i < slab_.tiles) {
          post_mix(i);
          slab_.mark(Event::rewritten, i);
        }
        const int behind = i - kConfig.lag;
        const u32 token = mixed_token(greater(behind, 0));
        const auto words = collector.read(token);
        fetch_gates(i + 1);  // these reads are slower, and would hold up any behind them
        if (float sums[n + 1] = {}; behind >= 0 && collector.add_up(token, words, sums)) {
          pre_mix(behind, gates.from(sums, params_.in.columns, params_.constants));
        } else if (behind >= 0) {
          *params_.exchange.missed = 0;
        }
        if (i < slab_.tiles) slab_.mark(Event::released, i);
      }
    } else {
      for (int i = 0; i < slab_.tiles; ++i) {
        post_mix(i);
        const Floats<kGates> pre = given_pre_;
        fetch_gates(i + 1);
        if constexpr (kConfig.mode == SlabMode::delayed) pre_mix(i, pre);
        slab_.mark(Event::rewritten, i);
      }
    }
  }

  WW_DEVICE u8* box(int i, int which) const {
    return smem_ + slab_.stage(i) * kStageBytes + which * kBoxBytes;
  }

  WW_DEVICE float* warp_sums(u32 i, int warp) const {
    return reinterpret_cast<float*>(smem_ + kConfig.stages * kStageBytes) +
           (i % 2 * kWarps + warp) * kPartialFloats;
  }

  WW_DEVICE void fill_ring() const {
    if (slab_.has_box() && ptx::elect_one()) {
#pragma unroll 1
      for (int i = 0; i < kConfig.stages; ++i) load(i);
    }
  }

  // Tiles that wait for their gates leave few stages to load into, so the L2 holds one more. A tile is one
  // run of memory, and each mover of the group asks for a plain piece of it. A piece that passes the end is
  // left out.
  WW_DEVICE void prefetch(const u16* flat, int streams, int i) const {
    const int piece = kForwardTokens * kBoxColumns * streams;
    const i64 token_size = streams * params_.in.columns;
    const i64 start = slab_.origin(i).y * token_size + i64{slab_.origin(i).x / kBoxColumns} * piece;
    if (start + piece <= params_.in.tokens * token_size) ptx::bulk_prefetch(flat + start, 2 * piece);
  }

  WW_DEVICE void load(int i) const {
    if (i >= slab_.tiles) return;
    const u32 to = ptx::shared_address(box(i, slab_.moved_box()));
    if (kConfig.mode == SlabMode::step && i + 1 >= kConfig.stages) {
      prefetch(params_.flat_x, n, i + 1);
      prefetch(params_.flat_y, 1, i + 1);
    }
    ptx::mbarrier_arrive_expect(slab_.barrier(Event::loaded, i), kBoxBytes);
    ptx::tma_load(to, &params_.x, slab_.origin(i), slab_.barrier(Event::loaded, i), params_.in.load_policy);
    if constexpr (kMixes) {
      ptx::tma_load(to + n * kStreamBytes, &params_.y, slab_.origin(i), slab_.barrier(Event::loaded, i),
                    params_.in.load_policy);
    }
  }

  // Mixing: a thread takes one token and, in each of two turns, eight columns of one box.

  static WW_DEVICE u32 mixed_row() { return threadIdx.x / 16 % kForwardTokens; }
  WW_DEVICE int mixed_token(int i) const { return slab_.tile(i) * kForwardTokens + mixed_row(); }
  static WW_DEVICE int mixed_box(int turn) { return 2 * turn + threadIdx.x / 8 % 2; }
  WW_DEVICE int mixed_column(int turn) const {
    return slab_.first_column + mixed_box(turn) * kBoxColumns + threadIdx.x % 8 * 8;
  }
  WW_DEVICE u8* mixed_run(int i, int turn, int stream) const {
    return box(i, mixed_box(turn)) + stream * kStreamBytes +
           ptx::swizzle_128(mixed_row() * 128 + threadIdx.x % 8 * 16);
  }

  WW_DEVICE void fetch_gates(int i) {
    const i64 token = lesser(mixed_token(i), params_.in.tokens - 1);
    mix_ = PostMix<kGates>::at(params_.post, params_.res, token);
    if constexpr (kConfig.mode == SlabMode::delayed) given_pre_ = Floats<n>::at(params_.pre + token * n);
    prefetch_gates(i + kGatesAhead);
  }

  // Behind the streams' traffic, a read from memory takes longer than a tile.
  WW_DEVICE void prefetch_gates(int i) const {
    const i64 token = lesser(mixed_token(i), params_.in.tokens - 1);
    ptx::prefetch_into_l2(params_.post + token * n);
    ptx::prefetch_into_l2(params_.res + token * n * n);
    if constexpr (kConfig.mode == SlabMode::delayed) ptx::prefetch_into_l2(params_.pre + token * n);
  }

  WW_DEVICE void post_mix(int i) const {
    slab_.wait(Event::loaded, i);
#pragma unroll
    for (int turn = 0; turn < 2; ++turn) {
      if (mixed_box(turn) >= slab_.boxes) continue;
      const auto bias = slab_.template load_bias<8>(mixed_column(turn));
      const Run y = Run::at(mixed_run(i, turn, n));
      Run x[n], mixed[n];
#pragma unroll
      for (int stream = 0; stream < n; ++stream) x[stream] = Run::at(mixed_run(i, turn, stream));
      // A pair of columns at a time, so that few values are held widened.
#pragma unroll
      for (int k = 0; k < 4 * n; ++k) {
        const auto value = [&](int c) { return mix_.forward(x, y[c] + bias[c], k % n, c); };
        mixed[k % n].words[k / n] = ptx::pack<kConfig.element>(value(k / n * 2), value(k / n * 2 + 1));
      }
#pragma unroll
      for (int stream = 0; stream < n; ++stream) mixed[stream].store(mixed_run(i, turn, stream));
    }
    // TMA reads X' next and would not otherwise see ordinary stores.
    ptx::fence_proxy_async();
  }

  // Reads only what this thread's post_mix wrote.
  WW_DEVICE void pre_mix(int i, const Floats<kGates>& pre) const {
    const i64 token = mixed_token(i);
#pragma unroll
    for (int turn = 0; turn < 2; ++turn) {
      const int column = mixed_column(turn);
      if (mixed_box(turn) < slab_.boxes && column < params_.in.columns && token < params_.in.tokens) {
        Run x[n];
#pragma unroll
        for (int stream = 0; stream < n; ++stream) x[stream] = Run::at(mixed_run(i, turn, stream));
        mix_down(x, pre).store(params_.u + token * params_.in.columns + column);
      }
    }
  }

  // Projecting. The products take the streams as they are stored, so W gets their type: as two bf16 terms,
  // which keep 16 bits, or as one scaled fp16 term, which keeps 11. A lane holds one pair from each run of 8
  // columns.

  WW_DEVICE void pack_weights() {
    Floats<2> weights[n][4 * kRowTiles];
    slab_.load_weights(weights, [&](int k) {
      return int2{k / 4 * 8 + slab_.lane / 4,
                  slab_.first_column + slab_.warp * 32 + k % 4 * 8 + slab_.lane % 4 * 2};
    });
    const PowerOfTwo scale = kTerms == 1 ? slab_.fp16_scale(weights) : PowerOfTwo(1.0F);
    weight_scale_ = scale.value;
#pragma unroll
    for (int k = 0; k < n * kRowTiles; ++k) {
      const auto exact = [&](int c) { return weights[k % n][k / n * 4 + c / 2][c % 2]; };
      Run* terms = weights_[k % n][k / n];
      terms[0] = Run::from([&](int c) { return exact(c) * scale.inverse; });
      if constexpr (kTerms == 2) terms[1] = Run::from([&](int c) { return exact(c) - terms[0][c]; });
    }
  }

  // Rows g and g + 8 of a product are tokens 2g and 2g + 1, the other way round from g = 4 on, so that the
  // eight rows of a matrix lie in different banks.
  WW_DEVICE void project(int i) const {
    if (!slab_.computes()) return;
    const int read_token = slab_.lane % 8 * 2 + (slab_.lane / 8 + slab_.lane / 4) % 2;
    const u32 read_at = read_token * 128 + slab_.warp % 2 * 64 + slab_.lane / 16 * 16;
    const u32 own_box = ptx::shared_address(box(i, slab_.warp / 2));
    float h[kRowTiles][4] = {};
    // All rows' products with the upper rows and with the lower ones. Only the diagonals are wanted, but that
    // is still cheaper than widening every value to square it.
    float upper[4] = {};
    float lower[4] = {};
#pragma unroll
    for (int k = 0; k < 2 * n; ++k) {
      const uint4 x =
          ptx::load_matrices(own_box + k / 2 * kStreamBytes + ptx::swizzle_128(read_at + k % 2 * 32));
#pragma unroll
      for (int term = 0; term < kTerms; ++term) {
#pragma unroll
        for (int tile = 0; tile < kRowTiles; ++tile) {
          ptx::mma_k16<kConfig.element>(h[tile], x, weights_[k / 2][tile][term].words + k % 2 * 2);
        }
      }
      ptx::mma_k8<kConfig.element>(upper, x.x, x.y, x.x);
      ptx::mma_k8<kConfig.element>(lower, x.x, x.y, x.y);
      ptx::mma_k8<kConfig.element>(upper, x.z, x.w, x.z);
      ptx::mma_k8<kConfig.element>(lower, x.z, x.w, x.w);
    }

    const int g = slab_.lane / 4;
    float* sums = warp_sums(i, slab_.warp);
#pragma unroll
    for (int tile = 0; tile < kRowTiles; ++tile) {
      Floats<4> sum;
#pragma unroll
      for (int k = 0; k < 4; ++k) sum[k] = (g < 4 ? h[tile][k] : h[tile][k ^ 2]) * weight_scale_;
      sum.store(sums + tile * 128 + slab_.lane * 4);
    }
    if (slab_.lane % 4 == g / 2) {
      sums[kRowTiles * 128 + 2 * g + g / 4] = g % 2 == 0 ? upper[0] : upper[1];
      sums[kRowTiles * 128 + 2 * g + 1 - g / 4] = g % 2 == 0 ? lower[2] : lower[3];
    }
  }

  WW_DEVICE void write_partials(int i) const {
    float* out = params_.partials + (i64{slab_.tile(i)} * params_.in.slabs + slab_.index) * kPartialFloats;
#pragma unroll
    for (int base = 0; base < kPartialFloats; base += 4 * kServiceThreads) {
      const int index = base + threadIdx.x % kServiceThreads * 4;
      if (index >= kPartialFloats) break;
      auto sum = Floats<4>::at(warp_sums(i, 0) + index);
#pragma unroll
      for (int warp = 1; warp < kWarps; ++warp) {
        const auto term = Floats<4>::at(warp_sums(i, warp) + index);
#pragma unroll
        for (int k = 0; k < 4; ++k) sum[k] += term[k];
      }
      if constexpr (kConfig.mode == SlabMode::step) publish(i, index, sum);
      sum.store(out + index);
    }
  }

  // Those that the pre gates need of four partial sums, from `index` on. They must be results of additions.
  WW_DEVICE void publish(int i, int index, const Floats<4>& sums) const {
    const auto entry = [&](int token) {
      return (i64{slab_.tile(i)} * kForwardTokens + token) * params_.in.slabs + slab_.index;
    };
    if (index >= kRowTiles * 128) {
#pragma unroll
      for (int k = 0; k < 4; ++k)
        ptx::store_relaxed(params_.exchange.squares + entry(index - kRowTiles * 128 + k), sums[k]);
    } else if (const int row = index % 16 / 2; index < 128 && row < n) {
      // Two rows of two tokens: see partial_index.
#pragma unroll
      for (int k = 0; k < 2; ++k)
        ptx::store_relaxed(params_.exchange.sums + entry(index / 16 * 2 + k) * n + row,
                           {sums[2 * k], sums[2 * k + 1]});
    }
  }

  const SlabForwardParams& params_;
  u8* smem_;
  Slab<kConfig, kForwardTokens, kMixes ? kWarps / 2 : kWarps> slab_;
  Run weights_[n][kRowTiles][kTerms];
  float weight_scale_;

  PostMix<kGates> mix_;  // fetched a tile ahead, like given_pre_
  Floats<kGates> given_pre_{};
};

template <SlabConfig kConfig>
WW_DEVICE void slab_forward(const SlabForwardParams& params) {
  extern __shared__ __align__(1024) u8 smem[];
  SlabForward<kConfig>(params, smem).run();
}

}  // namespace warpwright::mhc
