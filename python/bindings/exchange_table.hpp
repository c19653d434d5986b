#pragma once

#include <nanobind/ndarray.h>

#include <array>
#include <cstdint>

namespace warpwright::python {

// A tensor whose memory is its producer's until `release` is called.
struct ManagedTensor {
  std::array<std::uint32_t, 2> version;
  void* owner;
  void (*release)(ManagedTensor* self);
  std::uint64_t flags;
  nanobind::dlpack::dltensor tensor;
};

// The function table behind a tensor type's `__dlpack_c_exchange_api__`, as DLPack 1.3 lays it out. Unlike
// `__dlpack__`, `describe` allocates nothing, synchronises nothing and takes tensors that require gradients.
// Debian 12's DLPack is too old to have it, so a test compares this with PyTorch's header.
struct ExchangeTable {
  std::uint32_t major_version;
  std::uint32_t minor_version;
  const ExchangeTable* previous;
  int (*allocate)(nanobind::dlpack::dltensor* prototype, ManagedTensor** out, void* context,
                  void (*report)(void* context, const char* kind, const char* message));
  std::array<void*, 2> owning_conversions;
  int (*describe)(void* object, nanobind::dlpack::dltensor* out);
  int (*current_stream)(int device_type, std::int32_t device, void** out);
};

}  // namespace warpwright::python
