#include "tensor.hpp"

#include <nanobind/ndarray.h>

#include <algorithm>
#include <array>
#include <stdexcept>
#include <string>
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

template <class... Keywords>
nb::object call_new_empty(nb::handle like, Sizes shape, Keywords&&... keywords) {
  static const nb::handle kMethod = PyUnicode_InternFromString("new_empty");
  auto sizes = nb::steal(PyTuple_New(static_cast<Py_ssize_t>(shape.size())));
  if (!sizes.is_valid()) throw nb::python_error();
  for (Py_ssize_t axis = 0; const std::int64_t size : shape) {
    PyTuple_SetItem(sizes.ptr(), axis++, nb::int_(size).release().ptr());
  }
  return like.attr(kMethod)(sizes, std::forward<Keywords>(keywords)...);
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

nb::object new_empty(nb::handle like, Sizes shape) { return call_new_empty(like, shape); }

nb::object new_empty(nb::handle like, Sizes shape, DType dtype) {
  constexpr std::array kNames{"bfloat16", "float16", "float32"};
  static std::array<nb::handle, kNames.size()> types;
  const auto index = static_cast<std::size_t>(dtype);
  if (!types.at(index)) types[index] = nb::getattr(nb::module_::import_("torch"), kNames[index]).release();
  return call_new_empty(like, shape, nb::arg("dtype") = types[index]);
}

nb::object new_column_major(nb::handle like, std::int64_t rows, std::int64_t columns) {
  return like.attr("new_empty_strided")(nb::make_tuple(rows, columns), nb::make_tuple(1, rows));
}

Scratch::Scratch(nb::handle like, std::size_t bytes) {
  if (bytes == 0) return;
  auto size = static_cast<std::int64_t>(bytes);
  nb::dlpack::dltensor prototype{.device = {device_type(), view(like).device},
                                 .ndim = 1,
                                 .dtype = nb::dtype<std::uint8_t>(),
                                 .shape = &size};
  // This skips Python, which would cost the host as much as a launch.
  ManagedTensor* made = nullptr;
  std::string failure;
  const auto report = [](void* text, const char* /*kind*/, const char* message) {
    *static_cast<std::string*>(text) = message;
  };
  if (exchange().allocate(&prototype, &made, &failure, report) != 0) {
    const bool is_full = failure.find("out of memory") != std::string::npos;
    const nb::object out_of_memory = nb::module_::import_("torch").attr("OutOfMemoryError");
    PyErr_SetString(is_full ? out_of_memory.ptr() : PyExc_RuntimeError, failure.c_str());
    throw nb::python_error();
  }
  owner_.reset(made, made->release);
  workspace_ = {.data = static_cast<std::byte*>(made->tensor.data) + made->tensor.byte_offset,
                .bytes = bytes};
}

}  // namespace warpwright::python
