// Row and tensor scales: a consumer fetches its tile's during the main loop, and applies them after it.
#pragma once

#include "kernels/gemm/block.cuh"

namespace warpwright::gemm {

template <class B>
class TileScales {
  static constexpr Tiling kT = B::kT;
  static constexpr Geometry kG = B::kG;
  static constexpr int kRows = kG.blocks * kMmaRows;

 public:
  WW_DEVICE TileScales(const B& block, ConsumerThread me) : block_(block), me_(me) {}

  WW_DEVICE void fetch(const Tile& tile) const {
    me_.sync_warpgroup();  // the last tile's have been read
#pragma unroll 1
    for (int i = me_.thread; i < kRows; i += kWarpgroup)
      fetch_one<kT.swapped>(tile, first_row<B>(me_.consumer, i / kMmaRows) + i % kMmaRows, i);
#pragma unroll 1
    for (int i = me_.thread; i < kT.cols; i += kWarpgroup) fetch_one<!kT.swapped>(tile, i, kRows + i);
  }

  WW_DEVICE void apply(typename B::Accumulators& acc) const {
    ptx::wait_for_copies();
    me_.sync_warpgroup();
    float lines[2 * kG.blocks];
#pragma unroll
    for (int line = 0; line < 2 * kG.blocks; ++line)
      lines[line] =
          ptx::load_shared_float(slot(line / 2 * kMmaRows + 16 * me_.warp + line % 2 * 8 + me_.lane() / 4));
#pragma unroll
    for (int group = 0; group < kT.cols / 8; ++group) {
      const float2 columns = ptx::load_shared_float2(slot(kRows + 8 * group + me_.lane() % 4 * 2));
#pragma unroll
      for (int i = 0; i < 4 * kG.blocks; ++i) {
        float& value = acc[i / 4][4 * group + i % 4];
        value = __fmul_rn(B::kExact ? static_cast<float>(__float_as_int(value)) : value,
                          __fmul_rn(lines[i / 2], i % 2 == 0 ? columns.x : columns.y));
      }
    }
  }

 private:
  WW_DEVICE u32 slot(int index) const {
    return block_.smem + kG.scale_offset + 4 * (me_.consumer * kG.tile_scales + index);
  }

  // The scale of the tile's row `at` of B, or of A.
  template <bool kOfB>
  WW_DEVICE void fetch_one(const Tile& tile, int at, int index) const {
    const GemmParams& params = block_.params;
    if constexpr (kOfB) {
      const bool up = kG.gated && at >= kG.out_n;
      const int n = at - (up ? kG.out_n : 0);
      if (tile.n + n < tile.n_end)
        ptx::copy_word(slot(index), params.b_scales[tile.part + up].at(
                                        tile.b_batch, tile.b_row + n + up * params.first_up_row, 0));
    } else if (tile.m + at < tile.m_end) {
      ptx::copy_word(slot(index), params.a_scales.at(tile.batch, tile.m + at, 0));
    }
  }

  const B& block_;
  ConsumerThread me_;
};

}  // namespace warpwright::gemm
