#include "gpu/driver.hpp"

#include <fmt/format.h>

namespace warpwright::gpu {
namespace {

constexpr int kLeastDriverVersion = 13000;

const char* error_text(const Driver& loaded, CUresult result) {
  const char* text = nullptr;
  loaded.cuGetErrorString(result, &text);
  return text != nullptr ? text : "unknown error";
}

Driver start() {
  Driver loaded;
  int version = 0;
  if (loaded.cuDriverGetVersion(&version) == CUDA_SUCCESS && version < kLeastDriverVersion) {
    throw Unavailable(fmt::format("the NVIDIA driver supports CUDA {}.{}: install version 580 or later",
                                  version / 1000, version % 1000 / 10));
  }
  if (const CUresult result = loaded.cuInit(0); result != CUDA_SUCCESS) {
    throw Unavailable(fmt::format("the NVIDIA driver did not start: {}", error_text(loaded, result)));
  }
  return loaded;
}

}  // namespace

const Driver& driver() {
  static const Driver* const loaded = new Driver(start());  // never freed: handles may be released at exit
  return *loaded;
}

void check(CUresult result, const char* doing) {
  if (result == CUDA_SUCCESS) return;
  const std::string message = fmt::format("CUDA failed while {}: {}", doing, error_text(driver(), result));
  if (result == CUDA_ERROR_OUT_OF_MEMORY) throw OutOfMemory(message);
  throw std::runtime_error(message);
}

}  // namespace warpwright::gpu
