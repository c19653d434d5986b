// A grouped product's rows, which only the GPU knows: each block makes its own table of them.
#pragma once

#include "kernels/gemm/params.hpp"
#include "kernels/ptx/shared.cuh"

namespace warpwright::gemm {

// A patch of one expert's rows.
struct ExpertPatch {
  int expert;
  int m, m_end;  // its first row, and the end of those that it may take
  int n;         // counted in patches
};

// For each expert, in shared memory: where its rows end, and where its patches of `kPatchRows` rows do. Slots
// after the last expert are empty experts.
//
// With a `kRowStep`, an expert's patches are only as tall as they must be, in such steps. Its trimmed tiles
// then differ less in time, and so keep sharing its weights in the L2.
template <int kSlots, int kPatchRows, int kRowStep>
class ExpertTable {
 public:
  WW_DEVICE ExpertTable(const GemmParams& params, u32 address) : params_(params), address_(address) {}

  // By one whole warp, each lane taking a run of experts. Ends are forced to rise and to stay within `rows`.
  WW_DEVICE void build(int lane, int rows) const {
    constexpr int kRun = kSlots / 32;
    const auto end_of = [&](int i, int so_far) {
      const int expert = lane * kRun + i;
      return greater(so_far, expert < params_.experts ? lesser(params_.ends[expert], rows) : 0);
    };
    int highest = 0;
#pragma unroll 8
    for (int i = 0; i < kRun; ++i) highest = end_of(i, highest);
    const int first_row = before_lane(highest, lane, [](int a, int b) { return greater(a, b); });

    const auto walk = [&](int patches, auto visit) {
      int row = first_row;
#pragma unroll 8
      for (int i = 0; i < kRun; ++i) {
        const int end = end_of(i, row);
        patches += static_cast<int>(ceil_div<u32>(end - row, kPatchRows));
        row = end;
        visit(lane * kRun + i, end, patches);
      }
      return patches;
    };
    const int first_patch =
        before_lane(walk(0, [](int, int, int) {}), lane, [](int a, int b) { return a + b; });
    walk(first_patch, [&](int expert, int row_end, int patch_end) {
      ptx::store_shared_int(address_ + 8 * expert, row_end);
      ptx::store_shared_int(address_ + 8 * expert + 4, patch_end);
    });
  }

  WW_DEVICE int row_start(int expert) const { return expert == 0 ? 0 : row_end(expert - 1); }
  WW_DEVICE int rows_of(int expert) const { return row_end(expert) - row_start(expert); }
  WW_DEVICE int used_rows() const { return row_end(kSlots - 1); }
  WW_DEVICE int patches() const { return patch_end(kSlots - 1) * params_.patches_n.value; }

  // Expert by expert, and within one in bands of `group_m`, as PatchOrder goes.
  WW_DEVICE ExpertPatch at(int index) const {
    const int patch_row = params_.patches_n.quotient(index);
    int expert = 0;
#pragma unroll
    for (int stride = kSlots / 2; stride > 0; stride /= 2) {
      if (patch_end(expert + stride - 1) <= patch_row) expert += stride;
    }
    const int first_patch = expert == 0 ? 0 : patch_end(expert - 1);
    const int first_row = row_start(expert);
    const int band = params_.group_m.quotient(patch_row - first_patch) * params_.group_m.value;
    const u32 band_rows = lesser(params_.group_m.value, patch_end(expert) - first_patch - band);
    const u32 within = index - (first_patch + band) * params_.patches_n.value;
    int height = kPatchRows;
    if constexpr (kRowStep > 0) {
      const u32 steps =
          ceil_div<u32>(row_end(expert) - first_row, (patch_end(expert) - first_patch) * kRowStep);
      height = lesser<int>(height, steps * kRowStep);
    }
    const int m = first_row + (band + static_cast<int>(within % band_rows)) * height;
    return {expert, m, kRowStep > 0 ? lesser(m + height, row_end(expert)) : row_end(expert),
            static_cast<int>(within / band_rows)};
  }

 private:
  WW_DEVICE int row_end(int expert) const { return ptx::load_shared_int(address_ + 8 * expert); }
  WW_DEVICE int patch_end(int expert) const { return ptx::load_shared_int(address_ + 8 * expert + 4); }

  // The values of the lower lanes, joined; 0 in the first.
  template <class Join>
  WW_DEVICE static int before_lane(int value, int lane, Join join) {
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
      const int lower = __shfl_up_sync(~0U, value, distance);
      if (lane >= distance) value = join(value, lower);
    }
    const int before = __shfl_up_sync(~0U, value, 1);
    return lane == 0 ? 0 : before;
  }

  const GemmParams& params_;
  u32 address_;
};

}  // namespace warpwright::gemm
