// PyTorch's tensors, streams and allocator, reached through DLPack and Python so that nothing links against
// PyTorch. Everything here needs the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "warpwright/plan.hpp"
#include "warpwright/problem.hpp"

namespace warpwright::python {

using Sizes = std::span<const std::int64_t>;

// DLPack's code for the kind of device that the module serves.
int device_type();

// Borrowed from a tensor, and valid while that tensor lives and keeps its shape.
struct TensorView {
  void* data = nullptr;
  int device = 0;
  std::optional<DType> dtype;  // empty for a type that the library has no name for
  bool is_int32 = false;
  bool is_int64 = false;
  bool is_uint8 = false;
  Sizes shape;
  Sizes strides;  // in elements
};

// Empty unless `tensor` is a dense CUDA tensor.
std::optional<TensorView> try_view(nanobind::handle tensor);

// Throws std::invalid_argument unless `tensor` is a dense CUDA tensor.
TensorView view(nanobind::handle tensor);

Stream current_stream(int device);

// Whether PyTorch is set to multiply float32 as TF32.
bool allows_tf32();

// A new tensor, and its memory.
struct Allocation {
  nanobind::object tensor;
  void* data = nullptr;
};

// An uninitialised, contiguous tensor with the type and device of `like`.
Allocation new_empty(nanobind::handle like, Sizes shape);

// The same, of bf16, fp16 or fp32.
Allocation new_empty(nanobind::handle like, Sizes shape, DType dtype);

// An uninitialised matrix with contiguous columns, and the type and device of `like`.
Allocation new_column_major(nanobind::handle like, std::int64_t rows, std::int64_t columns);

// One launch's workspace. PyTorch's allocator reuses it only in stream order, and under capture takes it from
// the graph's own pool, so it may go as soon as the launch is queued.
class Scratch {
 public:
  // Allocates on the device of the tensor `like`, unless `bytes` is 0.
  Scratch(nanobind::handle like, std::size_t bytes);

  [[nodiscard]] Workspace workspace() const { return {.data = memory_.data, .bytes = bytes_}; }

 private:
  Allocation memory_;
  std::size_t bytes_;
};

}  // namespace warpwright::python
