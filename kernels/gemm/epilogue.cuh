// Gets a finished tile into global memory, after one rounding.
#pragma once

#include "kernels/gemm/steps.cuh"
#include "kernels/ptx/global.cuh"

namespace warpwright::gemm {

template <class B>
class Epilogue {
  static constexpr Tiling kT = B::kT;
  static constexpr Geometry kG = B::kG;
  static constexpr int kFirstHeld = kG.chunks - kG.held_chunks;
  using Chunk = u32[16];  // packed pairs

 public:
  WW_DEVICE Epilogue(const B& block, ConsumerThread me) : block_(block), me_(me), split_(block, me) {
    if (kT.store != StoreMode::direct && me.leads()) {
      if (kG.out_groups >= 8) ptx::prefetch_tensor_map(&block.params.d.whole);
      if (kG.out_groups % 8 != 0) ptx::prefetch_tensor_map(&block.params.d.edge);
    }
  }

  WW_DEVICE void write(typename B::Accumulators& acc, const Tile& tile) {
    const Fragment<B> fragment(block_.params, tile, me_, acc);
    send_all_held();
    apply_steps(fragment, block_.params);
    if constexpr (kT.store == StoreMode::direct) {
      fragment.store([&](int block, int group) { return split_.owns(split_.unit_of(block, group)); });
    } else {
      origin_ = {tile.n, tile.m, tile.batch};
      m_end_ = tile.m_end;
#pragma unroll
      for (int chunk = 0; chunk < kG.chunks; ++chunk) {
        if (chunk >= kFirstHeld) {
          pack(held_[chunk - kFirstHeld], fragment, chunk);
        } else if (split_.owns(chunk)) {
          Chunk packed;
          pack(packed, fragment, chunk);
          send(chunk, [&](u32 buffer) { stage(buffer, packed, chunk); });
        }
      }
      next_held_ = kFirstHeld;
    }
  }

  WW_DEVICE void stage_in(u32 stage) { own_stage_ = stage; }

  // Starts a narrow tile's bias and addend on their way: nothing would hide the wait for them.
  WW_DEVICE void prefetch_terms(const Tile& tile) const {
    if constexpr (kT.cols <= 64 && B::kO.epilogue.registers() > 0) {
      constexpr int kBytes = bits(B::kO.output) / 8;
      constexpr int kRuns = kG.out_n * kBytes / 32;  // of 32 bytes, in a row
      const GemmParams& params = block_.params;
      const int n = tile.n + me_.thread % kRuns * (32 / kBytes);
      const int row = me_.thread / kRuns;
      if (n >= tile.n_end) return;
      if (params.bias != nullptr && row < kG.halves) {
        const i64 vector = (B::kGrouped ? i64{tile.b_batch} * kG.halves : 0) + row;
        ptx::prefetch(static_cast<const u8*>(params.bias) +
                      (vector * params.part_first_column[1] + n) * kBytes);
      }
      if (const Matrix& addend = params.addend; addend.data != nullptr && tile.m + row < tile.m_end) {
        const i64 index = tile.batch * addend.batch_stride + (tile.m + row) * addend.row_stride + n;
        ptx::prefetch(static_cast<const u8*>(addend.data) + index * kBytes);
      }
    }
  }

  // Brings this consumer's share of a wide tile's addend into the L2. Every block wants its own at once.
  WW_DEVICE void prefetch_addend(const Tile& tile) const {
    constexpr int kBytes = bits(B::kO.output) / 8;
    const Matrix& addend = block_.params.addend;
#pragma unroll
    for (int block = 0; block < kG.blocks; ++block) {
      const int m = tile.m + first_row<B>(me_.consumer, block) + me_.thread / 2;
      if (addend.data == nullptr || m >= tile.m_end) return;
      const i64 row = tile.batch * addend.batch_stride + m * addend.row_stride;
#pragma unroll
      for (int column = 0; column < kG.out_n; column += 256 / kBytes) {
        const int n = tile.n + column + me_.thread % 2 * (128 / kBytes);
        if (n < tile.n_end) ptx::prefetch_into_l2(static_cast<const u8*>(addend.data) + (row + n) * kBytes);
      }
    }
  }

  // Sends one of the chunks that the last tile left in registers, if any is left.
  WW_DEVICE void send_one_held() {
    if (kG.held_chunks == 0 || next_held_ == kG.chunks) return;
    send(next_held_, [&](u32 buffer) { stage_held<kFirstHeld>(buffer); });
    ++next_held_;
  }

  // The rows after the last expert's, which the grid's consumers take in turn.
  WW_DEVICE void clear_unused_rows() const {
    constexpr int kWidth = kT.store == StoreMode::direct ? 1 : 8;
    const GemmParams& params = block_.params;
    const i64 first = i64{block_.experts().used_rows()} + blockIdx.x * kT.consumers + me_.consumer;
#pragma unroll 1
    for (i64 row = first; row < params.m; row += gridDim.x * kT.consumers) {
#pragma unroll 1
      for (int column = kWidth * me_.thread; column < params.part_first_column[1];
           column += kWidth * kWarpgroup) {
        const i64 index = row * params.out.row_stride + column;
        if constexpr (kWidth == 1) {
          ptx::store_element<B::kO.output>(params.out.data, index, 0.0F);
        } else {
          *reinterpret_cast<uint4*>(static_cast<u16*>(params.out.data) + index) = {};
        }
      }
    }
  }

  // Shared memory must outlive TMA's reads of it.
  WW_DEVICE void drain() {
    send_all_held();
    if (kT.store != StoreMode::direct && me_.leads()) ptx::tma_store_wait_read<0>();
  }

 private:
  WW_DEVICE static int groups_in(int chunk) {
    return lesser(8, kG.out_groups - chunk % kG.chunks_across * 8);
  }

  // Registers cannot be indexed at run time, and the compiler would turn a loop of these tests into an index.
  template <int kChunk>
  WW_DEVICE void stage_held(u32 buffer) const {
    if constexpr (kChunk < kG.chunks) {
      if (kChunk + 1 == kG.chunks || next_held_ == kChunk)
        return stage(buffer, held_[kChunk - kFirstHeld], kChunk);
      stage_held<kChunk + 1>(buffer);
    }
  }

  WW_DEVICE void send_all_held() {
#pragma unroll 1
    while (kG.held_chunks > 0 && next_held_ < kG.chunks) send_one_held();
  }

  WW_DEVICE static void pack(Chunk& packed, const Fragment<B>& fragment, int chunk) {
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      if (i >= 2 * groups_in(chunk)) continue;
      packed[i] = fragment.packed(chunk / kG.chunks_across * 2 + i % 2, chunk % kG.chunks_across * 8 + i / 2);
    }
  }

  // Lays a chunk out as its tensor map expects: in swizzled rows of 128 bytes, except that a narrower chunk
  // of an unswapped tile is packed plainly.
  WW_DEVICE void stage(u32 buffer, const Chunk& packed, int chunk) const {
    const int groups = groups_in(chunk);
    const int lane = me_.lane();
    const int row = kT.swapped ? lane % 8 + lane / 16 * 8 : 16 * me_.warp + lane % 16;
    const int column_bytes = kT.swapped ? 32 * me_.warp + 2 * (lane & 8) : lane / 16 * 16;
    const u32 swizzled = ptx::swizzle_128(row * kSlabRowBytes + column_bytes);
#pragma unroll
    for (int group = 0; group < 8; group += 2) {
      if (group >= groups) continue;
      u32 offset = swizzled + group * 8 * kSlabRowBytes;
      if (!kT.swapped)
        offset = groups == 8 ? swizzled ^ 16 * group : (row * groups + group) * 16 + column_bytes;
      const u32* pairs = packed + 2 * group;
      if (group + 1 < groups) {
        ptx::store_matrices<kT.swapped>(buffer + offset, pairs[0], pairs[1], pairs[2], pairs[3]);
      } else {
        ptx::store_matrices<kT.swapped>(buffer + offset, pairs[0], pairs[1]);
      }
    }
  }

  template <class Fill>
  WW_DEVICE void send(int chunk, Fill fill) {
    u32 buffer = block_.smem + kG.staging_offset;
    if constexpr (kG.staging_by_stage) {
      buffer = own_stage_ + chunk * kChunkBytes;
    } else if constexpr (kG.staging_in_stages) {
      buffer += (me_.consumer * kG.chunks + chunk) * kChunkBytes;
    } else {
      buffer += (me_.consumer * kT.staging + next_buffer_) * kChunkBytes;
      next_buffer_ = next_buffer_ + 1 == kT.staging ? 0 : next_buffer_ + 1;
      if (me_.leads()) ptx::tma_store_wait_read<kT.staging - 1>();  // the buffer's last chunk has left
      me_.sync_warpgroup();
    }
    fill(buffer);
    ptx::fence_proxy_async();  // TMA reads this next, and would not see ordinary stores
    me_.sync_warpgroup();
    const int row = first_row<B>(me_.consumer, chunk / kG.chunks_across);
    const int col = chunk % kG.chunks_across * 64;
    const ptx::BoxOrigin at{origin_.x + (kT.swapped ? row : col), origin_.y + (kT.swapped ? col : row),
                            origin_.z};
    const bool ragged = B::kGrouped && m_end_ - at.y < (kT.swapped ? 8 * groups_in(chunk) : kMmaRows);
    if (ragged) copy_own_rows(buffer, at, kT.swapped ? 8 : groups_in(chunk));
    if (me_.leads()) {
      const TensorMap* map = groups_in(chunk) == 8 ? &block_.params.d.whole : &block_.params.d.edge;
      if (!ragged) ptx::tma_store(map, at, buffer);
      ptx::tma_store_commit();
    }
  }

  // TMA would write over the next expert's rows. Eight threads take each row, 16 bytes each.
  WW_DEVICE void copy_own_rows(u32 buffer, ptx::BoxOrigin at, int groups) const {
    const Matrix& out = block_.params.out;
    const int group = me_.thread % 8;
    if (group >= groups || at.x + 8 * group >= block_.params.part_first_column[1]) return;
#pragma unroll 1
    for (int row = me_.thread / 8; row < m_end_ - at.y; row += kWarpgroup / 8) {
      const u32 offset = (row * groups + group) * 16;
      *reinterpret_cast<float4*>(static_cast<u16*>(out.data) + (at.y + row) * out.row_stride + at.x +
                                 8 * group) =
          ptx::load_shared_float4(buffer + (groups == 8 ? ptx::swizzle_128(offset) : offset));
    }
  }

  const B& block_;
  ConsumerThread me_;
  ClusterReduction<B> split_;
  Chunk held_[greater(1, kG.held_chunks)];
  int next_held_ = kG.chunks;
  int next_buffer_ = 0;
  u32 own_stage_ = 0;
  ptx::BoxOrigin origin_;
  int m_end_;
};

}  // namespace warpwright::gemm
