#pragma once

#define WARPWRIGHT_API __attribute__((visibility("default")))

struct CUstream_st;

namespace warpwright {

/// A `cudaStream_t` or `CUstream`.
using Stream = CUstream_st*;

}  // namespace warpwright
