#include "tensor.hpp"

#include <nanobind/ndarray.h>

#include <algorithm>
#include <array>
#include <stdexcept>
#include <utility>

#include "exchange_table.hpp"

namespace nb = nanobind;

namespace warpwright::python {
namespace {

const ExchangeTable* find_table() {
  const nb::object capsule =
      nb::getattr(nb::module_::import_("torch").attr("Tensor"), "__dlpack_c_exchange_api__", nb::none());
  const auto* table =
      static_cast<const ExchangeTable*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  while (table != nullptr && table->major_version != 1) table = table->previous;
  if (table == nullptr || table->describe == nullptr) {
    PyErr_Clear();
    throw std::runtime_error(
        "this PyTorch lacks DLPack's C exchange interface: install PyTorch 2.11 or later");
  }
  return table;
}

const ExchangeTable& exchange() {
  // Not initialised in place: importing may release the GIL, which would deadlock with the static's guard.
  static const ExchangeTable* table = nullptr;
  if (table == nullptr) table = find_table();
  return *table;
}

std::optional<DType> dtype_of(nb::dlpack::dtype type) {
  using Code = nb::dlpack::dtype_code;
  const auto is = [&](Code code, int bits) {
    return type.code == static_cast<int>(code) && type.bits == bits;
  };
  if (is(Code::Bfloat, 16)) return DType::bf16;
  if (is(Code::Float, 16)) return DType::fp16;
  if (is(Code::Float, 32)) return DType::fp32;
  if (is(Code::Float8_E4M3FN, 8)) return DType::e4m3;
  if (is(Code::Float8_E5M2, 8)) return DType::e5m2;
  if (is(Code::Int, 8)) return DType::int8;
  return std::nullopt;
}

// As zero tensors, functional tensors and freed shards do. Such a tensor's address is just its offset, so
// only a low one needs the question to PyTorch.
bool lacks_memory(nb::handle tensor, const nb::dlpack::dltensor& raw) {
  constexpr std::uint64_t kLargestOffset = std::uint64_t{1} << 40;
  const std::uint64_t address = reinterpret_cast<std::uintptr_t>(raw.data) + raw.byte_offset;
  if (raw.data == nullptr || address > kLargestOffset) return raw.data == nullptr;
  return address == nb::cast<std::uint64_t>(tensor.attr("storage_offset")()) * (raw.dtype.bits / 8);
}

// What `warpwright._compat.allocator` gives, and PyTorch's types. They are never released.
struct Allocator {
  nb::handle empty_strided, current_device;
  std::array<nb::handle, 3> floats;  // in the order of DType
  nb::handle uint8;
};

const Allocator& allocator() {
  static const Allocator* found = nullptr;  // as in `exchange`
  if (found != nullptr) return *found;
  const nb::object functions =
      nb::module_::import_("warpwright._compat").attr("allocator")(device_type() == nb::device::cuda::value);
  const auto function = [&](int index) { return nb::object(functions[index]).release(); };
  const auto type = [](const char* name) {
    return nb::getattr(nb::module_::import_("torch"), name).release();
  };
  found = new Allocator{
      function(0), function(1), {type("bfloat16"), type("float16"), type("float32")}, type("uint8")};
  return *found;
}

// For a tensor that `try_view` takes, or that was just allocated.
nb::dlpack::dltensor describe(nb::handle tensor) {
  nb::dlpack::dltensor raw;
  if (exchange().describe(tensor.ptr(), &raw) != 0) throw nb::python_error();
  return raw;
}

// Contiguous along the last axis, or along the first.
Allocation allocate(nb::handle like, Sizes shape, nb::handle dtype, bool column_major = false) {
  const auto rank = static_cast<Py_ssize_t>(shape.size());
  const nb::object sizes = nb::steal(PyTuple_New(rank));
  const nb::object strides = nb::steal(PyTuple_New(rank));
  if (!sizes.is_valid() || !strides.is_valid()) throw nb::python_error();
  std::uint64_t stride = 1;  // PyTorch refuses a size that makes it wrap around
  for (Py_ssize_t step = 0; step < rank; ++step) {
    const Py_ssize_t axis = column_major ? step : rank - 1 - step;
    PyTuple_SetItem(sizes.ptr(), axis, nb::int_(shape[axis]).release().ptr());
    PyTuple_SetItem(strides.ptr(), axis, nb::int_(stride).release().ptr());
    stride *= std::max<std::int64_t>(shape[axis], 1);
  }
  const Allocator& torch = allocator();
  nb::object tensor = nb::cast<int>(torch.current_device()) == describe(like).device.device_id
                          ? torch.empty_strided(sizes, strides, dtype)
                          : like.attr("new_empty_strided")(sizes, strides, nb::arg("dtype") = dtype);
  const nb::dlpack::dltensor raw = describe(tensor);
  return {std::move(tensor), static_cast<std::byte*>(raw.data) + raw.byte_offset};
}

nb::object dtype_of(nb::handle tensor) {
  static const nb::handle kName = PyUnicode_InternFromString("dtype");
  return tensor.attr(kName);
}

}  // namespace

std::optional<TensorView> try_view(nb::handle tensor) {
  if (tensor.is_none()) return std::nullopt;
  nb::dlpack::dltensor raw;
  if (exchange().describe(tensor.ptr(), &raw) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  if (raw.device.device_type != device_type()) return std::nullopt;
  const auto rank = static_cast<std::size_t>(raw.ndim);
  const Sizes shape{raw.shape, rank};
  if (std::ranges::find(shape, 0) == shape.end() && lacks_memory(tensor, raw)) return std::nullopt;
  return TensorView{.data = static_cast<std::byte*>(raw.data) + raw.byte_offset,
                    .device = raw.device.device_id,
                    .dtype = dtype_of(raw.dtype),
                    .is_int32 = raw.dtype == nb::dtype<std::int32_t>(),
                    .is_int64 = raw.dtype == nb::dtype<std::int64_t>(),
                    .is_uint8 = raw.dtype == nb::dtype<std::uint8_t>(),
                    .shape = shape,
                    .strides = {raw.strides, rank}};
}

TensorView view(nb::handle tensor) {
  const std::optional<TensorView> found = try_view(tensor);
  if (!found) throw std::invalid_argument("expected a dense CUDA tensor");
  return *found;
}

Stream current_stream(int device) {
  void* stream = nullptr;
  if (exchange().current_stream(device_type(), device, &stream) != 0) throw nb::python_error();
  return static_cast<Stream>(stream);
}

bool allows_tf32() {
  static nb::handle flags;  // as in `exchange`
  if (!flags.is_valid()) flags = nb::getattr(nb::module_::import_("torch.backends.cuda"), "matmul").release();
  return flags.attr("fp32_precision").equal(nb::str("tf32"));
}

Allocation new_empty(nb::handle like, Sizes shape) { return allocate(like, shape, dtype_of(like)); }

Allocation new_empty(nb::handle like, Sizes shape, DType dtype) {
  return allocate(like, shape, allocator().floats.at(static_cast<std::size_t>(dtype)));
}

Allocation new_column_major(nb::handle like, std::int64_t rows, std::int64_t columns) {
  return allocate(like, std::array{rows, columns}, dtype_of(like), true);
}

Scratch::Scratch(nb::handle like, std::size_t bytes) : bytes_(bytes) {
  if (bytes > 0) memory_ = allocate(like, std::array{static_cast<std::int64_t>(bytes)}, allocator().uint8);
}

}  // namespace warpwright::python
