// Block scales ride in the stages beside the values. For each slab of a stage there is one for each row of A,
// then one for each `scale_grain` rows of B, which lets a tile straddle B's blocks at no cost.
// A widened B has one for each of its rows instead, whichever of them share it, and A has none.
#pragma once

#include "kernels/gemm/block.cuh"
#include "kernels/ptx/wgmma.cuh"

namespace warpwright::gemm {

template <class B>
WW_DEVICE u32 slab_scales_at(const B& block, int stage, int slab) {
  return block.smem + B::kG.scale_offset + 4 * (stage * B::kG.stage_scales + slab * B::kG.slab_scales);
}

// A whole warp follows the producer. It copies A's scales four at a time where they lie along M on 16 bytes,
// and otherwise one by one, so that they may have any strides.
template <class B>
class BlockScaleLoader {
  static constexpr Geometry kG = B::kG;
  static constexpr int kRowsOfB = B::kO.b.scale.rows;
  static_assert(B::kO.widened() || (B::kO.a.scale == kRowBlockScales && kG.slab == kScaleBlock));

 public:
  WW_DEVICE BlockScaleLoader(const B& block, int lane) : block_(block), params_(block.params), lane_(lane) {}

  WW_DEVICE void run() {
    auto pieces = block_.pieces();
    if (!block_.constant_b()) ptx::wait_for_prior_grids();
    for (Piece piece; pieces.next(piece);) {
      const Tile tile = block_.tile(piece.patch);
      const ScaleGrid& a = params_.a_scales;
      const bool aligned = (reinterpret_cast<u64>(a.at(tile.batch, tile.m, 0)) | 4 * a.k_stride) % 16 == 0;
      if constexpr (B::kO.widened()) {
        load_for_widening(piece, tile);
      } else if (__all_sync(~0U, aligned && a.row_stride == 1)) {
        load<4>(piece, tile);
      } else {
        load<1>(piece, tile);
      }
    }
    ptx::wait_for_copies();
  }

 private:
  WW_DEVICE void load_for_widening(const Piece& piece, const Tile& tile) {
    constexpr int kSlabs = B::kT.tile_k / kScaleBlock;
#pragma unroll 1
    for (int step = piece.first_step; step < piece.end_step; ++step, position_.advance()) {
      ptx::mbarrier_wait(block_.stage_empty(position_.stage), position_.parity ^ 1);
#pragma unroll 1
      for (int row = lane_; row < kG.tile_n; row += 32) {
        const int half = row / kG.out_n;
        const int n = tile.b_row + row % kG.out_n + half * params_.first_up_row;
        if (tile.n + row % kG.out_n >= tile.n_end) continue;
        const ScaleGrid& scales = params_.b_scales[tile.part + half];
        const float* of_row = scales.at(tile.b_batch, n >> params_.b_scale_shift, 0);
#pragma unroll
        for (int slab = 0; slab < kSlabs; ++slab) {
          ptx::copy_word(slab_scales_at(block_, position_.stage, slab) + 4 * row,
                         of_row + lesser(step * kSlabs + slab, params_.k_blocks - 1) * scales.k_stride);
        }
      }
      ptx::arrive_after_copies(block_.stage_full(position_.stage));
    }
  }

  template <int kWidth>
  WW_DEVICE void load(const Piece& piece, const Tile& tile) {
    const int rows = tile.m_end - tile.m - kWidth * lane_;
    const int half = lane_ * kG.scale_grain / kG.out_n;
    const int n = lane_ * kG.scale_grain % kG.out_n;
    const bool has_b = lane_ * kG.scale_grain < kG.tile_n && tile.n + n < tile.n_end;
    const ScaleGrid& b_scales = params_.b_scales[has_b ? tile.part + half : 0];
    int k_block = piece.first_step * kG.slabs;
    const float* a = params_.a_scales.at(tile.batch, tile.m + kWidth * lane_, k_block);
    const float* b =
        b_scales.at(tile.b_batch, (half * params_.first_up_row + tile.b_row + n) / kRowsOfB, k_block);
#pragma unroll 1
    for (int step = piece.first_step; step < piece.end_step; ++step) {
      ptx::mbarrier_wait(block_.stage_empty(position_.stage), position_.parity ^ 1);
#pragma unroll 1
      for (int slab = 0; slab < kG.slabs; ++slab) {
        const u32 to = slab_scales_at(block_, position_.stage, slab);
#pragma unroll
        for (int row = 0; row < kG.tile_m; row += 32 * kWidth) {
          if (kWidth == 1 && row < rows)
            ptx::copy_word(to + 4 * (row + lane_), a + row * params_.a_scales.row_stride);
          if (kWidth == 4 && row < rows)
            ptx::copy_words(to + 4 * (row + 4 * lane_), a + row, lesser(4, rows - row));
        }
        if (has_b) ptx::copy_word(to + 4 * (kG.tile_m + lane_), b);
        if (++k_block >= params_.k_blocks)
          continue;  // a slab past the end holds zeros: any real scale will do
        a += params_.a_scales.k_stride;
        b += b_scales.k_stride;
      }
      ptx::arrive_after_copies(block_.stage_full(position_.stage));
      position_.advance();
    }
  }

  const B& block_;
  const GemmParams& params_;
  int lane_;
  typename B::Position position_;
};

// What one thread multiplies a unit's product by: one slab's, for 64 rows and the columns from `col` on.
template <class B>
class UnitFactors {
  static constexpr Tiling kT = B::kT;
  static constexpr Geometry kG = B::kG;
  static constexpr int kCols = kT.cols / kG.splits;

 public:
  WW_DEVICE void read(u32 scales, ConsumerThread me, int row_block, int col) {
    const int row = first_row<B>(me.consumer, row_block) + 16 * me.warp + me.lane() / 4;
#pragma unroll
    for (int line = 0; line < 2; ++line) {
      const u32 inside = kT.rows < kMmaRows ? lesser(row + 8 * line, kT.rows - 1) : row + 8 * line;
      const u32 index = kT.swapped ? kG.tile_m + inside / kG.scale_grain : inside;
      const bool as_first = line == 1 && kT.swapped && kG.scale_grain > 8;
      lines_[line] = as_first ? lines_[0] : ptx::load_shared_float(scales + 4 * index);
    }
#pragma unroll
    for (int i = place_of(0, col) / 2 * 2; i <= place_of(kCols / 2 - 1, col); i += 2) {
      const int index = kT.swapped ? 4 * i + me.lane() % 4 * 2 : kG.tile_m + i;
      const float2 pair = ptx::load_shared_float2(scales + 4 * index);
      columns_[i] = pair.x;
      columns_[i + 1] = pair.y;
    }
  }

  // Keeps the compiler from waiting for the reads any earlier than here.
  WW_DEVICE void pin() { ptx::pin_registers(lines_); }

  // Of the thread's accumulator `i` in the unit.
  WW_DEVICE float of(int i, int col) const {
    return __fmul_rn(lines_[i / 2 % 2], columns_[place_of(i, col)]);
  }

 private:
  WW_DEVICE static int place_of(int i, int col) {
    const int group = col / 8 + i / 4;
    return kT.swapped ? 2 * group + i % 2 : 8 * group / kG.scale_grain;
  }

  float lines_[2];
  float columns_[kT.cols / 4];  // only the unit's are ever set
};

}  // namespace warpwright::gemm
