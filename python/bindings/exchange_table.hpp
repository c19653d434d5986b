#pragma once

#include <nanobind/ndarray.h>

#include <array>
#include <cstdint>

namespace warpwright::python {

// The function table behind a tensor type's `__dlpack_c_exchange_api__`, as DLPack 1.3 lays it out. Unlike
// `__dlpack__` it allocates nothing, synchronises nothing and accepts tensors that require gradients.
// Debian 12's DLPack is too old to have it, so a test compares this with PyTorch's header.
struct ExchangeTable {
  std::uint32_t major_version;
  std::uint32_t minor_version;
  const ExchangeTable* previous;
  std::array<void*, 3> owning_functions;
  int (*describe)(void* object, nanobind::dlpack::dltensor* out);
  int (*current_stream)(int device_type, std::int32_t device, void** out);
};

}  // namespace warpwright::python
