#include "gpu/tensor_map.hpp"

#include <bit>

#include "gpu/driver.hpp"

namespace warpwright::gpu {
namespace {

CUtensorMapDataType type_of(int element_bytes) {
  if (element_bytes == 1) return CU_TENSOR_MAP_DATA_TYPE_UINT8;
  if (element_bytes == 8) return CU_TENSOR_MAP_DATA_TYPE_UINT64;
  return element_bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16 : CU_TENSOR_MAP_DATA_TYPE_UINT32;
}

CUtensorMapSwizzle swizzle_of(int bytes) {
  switch (bytes) {
    case 32:
      return CU_TENSOR_MAP_SWIZZLE_32B;
    case 64:
      return CU_TENSOR_MAP_SWIZZLE_64B;
    case 128:
      return CU_TENSOR_MAP_SWIZZLE_128B;
    default:
      return CU_TENSOR_MAP_SWIZZLE_NONE;
  }
}

}  // namespace

TensorMap encode_tensor_map(const TensorMapSpec& spec) {
  std::array<cuuint64_t, 3> sizes{};
  std::array<cuuint32_t, 3> box{};
  for (std::size_t i = 0; i < 3; ++i) {
    sizes.at(i) = spec.sizes.at(i);
    box.at(i) = spec.box.at(i);
  }
  // A dimension of size 1 is never stepped along, but the driver still wants a legal stride for it.
  const cuuint64_t packed_row = round_up<cuuint64_t>(sizes[0] * spec.element_bytes, 16);
  const cuuint64_t row = sizes[1] == 1 ? packed_row : spec.stride_bytes[0];
  const std::array<cuuint64_t, 2> strides{row, sizes[2] == 1 ? row : spec.stride_bytes[1]};
  const std::array<cuuint32_t, 3> every_element{1, 1, 1};
  CUtensorMap map;  // promotion to 256 bytes streams weights 3% slower
  check(driver().cuTensorMapEncodeTiled(
            &map, type_of(spec.element_bytes), 3, const_cast<void*>(spec.base), sizes.data(), strides.data(),
            box.data(), every_element.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle_of(spec.swizzle_bytes),
            CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
        "encoding a tensor map");
  return std::bit_cast<TensorMap>(map);
}

}  // namespace warpwright::gpu
