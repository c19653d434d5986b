// The CUDA driver.
#pragma once

#include <cuda.h>

#include <stdexcept>

#include "gpu/shared_library.hpp"

namespace warpwright::gpu {

struct Driver {
  SharedLibrary library{"libcuda.so.1", "install NVIDIA's driver, version 580 or later"};
  WARPWRIGHT_IMPORT(cuInit);
  WARPWRIGHT_IMPORT(cuDriverGetVersion);
  WARPWRIGHT_IMPORT(cuGetErrorString);
  WARPWRIGHT_IMPORT(cuDeviceGet);
  WARPWRIGHT_IMPORT(cuDeviceGetCount);
  WARPWRIGHT_IMPORT(cuDeviceGetName);
  WARPWRIGHT_IMPORT(cuDeviceGetAttribute);
  WARPWRIGHT_IMPORT(cuDevicePrimaryCtxRetain);
  WARPWRIGHT_IMPORT(cuCtxGetCurrent);
  WARPWRIGHT_IMPORT(cuCtxGetDevice);
  WARPWRIGHT_IMPORT(cuGreenCtxGetDevResource);
  WARPWRIGHT_IMPORT(cuCtxPushCurrent);
  WARPWRIGHT_IMPORT(cuCtxPopCurrent);
  WARPWRIGHT_IMPORT(cuMemAlloc);
  WARPWRIGHT_IMPORT(cuMemFree);
  WARPWRIGHT_IMPORT(cuMemGetInfo);
  WARPWRIGHT_IMPORT(cuMemcpyAsync);
  WARPWRIGHT_IMPORT(cuMemsetD8Async);
  WARPWRIGHT_IMPORT(cuLibraryLoadData);
  WARPWRIGHT_IMPORT(cuLibraryGetKernel);
  WARPWRIGHT_IMPORT(cuKernelGetFunction);
  WARPWRIGHT_IMPORT(cuKernelGetAttribute);
  WARPWRIGHT_IMPORT(cuKernelSetAttribute);
  WARPWRIGHT_IMPORT(cuLaunchKernelEx);
  WARPWRIGHT_IMPORT(cuOccupancyMaxActiveClusters);
  WARPWRIGHT_IMPORT(cuTensorMapEncodeTiled);
  WARPWRIGHT_IMPORT(cuStreamCreate);
  WARPWRIGHT_IMPORT(cuStreamDestroy);
  WARPWRIGHT_IMPORT(cuStreamGetCtx_v2);
  WARPWRIGHT_IMPORT(cuStreamSynchronize);
  WARPWRIGHT_IMPORT(cuStreamBeginCapture);
  WARPWRIGHT_IMPORT(cuStreamEndCapture);
  WARPWRIGHT_IMPORT(cuStreamGetCaptureInfo);
  WARPWRIGHT_IMPORT(cuThreadExchangeStreamCaptureMode);
  WARPWRIGHT_IMPORT(cuGraphNodeGetDependencies);
  WARPWRIGHT_IMPORT(cuGraphInstantiateWithFlags);
  WARPWRIGHT_IMPORT(cuGraphLaunch);
  WARPWRIGHT_IMPORT(cuGraphDestroy);
  WARPWRIGHT_IMPORT(cuGraphExecDestroy);
  WARPWRIGHT_IMPORT(cuEventCreate);
  WARPWRIGHT_IMPORT(cuEventDestroy);
  WARPWRIGHT_IMPORT(cuEventRecord);
  WARPWRIGHT_IMPORT(cuEventElapsedTime);
};

// Loaded and initialised on first use. Throws Unavailable without a driver or a GPU.
const Driver& driver();

class OutOfMemory : public std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Throws unless the call succeeded. `doing` completes "CUDA failed while ...".
void check(CUresult result, const char* doing);

}  // namespace warpwright::gpu
