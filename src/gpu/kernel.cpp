#include "gpu/kernel.hpp"

#include <map>
#include <mutex>

#include "gpu/captured_chain.hpp"
#include "gpu/cubin_cache.hpp"
#include "gpu/driver.hpp"

namespace warpwright::gpu {
namespace {

int attribute(CUkernel kernel, CUfunction_attribute which, int ordinal) {
  int value = 0;
  check(driver().cuKernelGetAttribute(&value, which, kernel, ordinal), "reading a kernel's attribute");
  return value;
}

// The driver takes a kernel wherever it takes a function, and runs it in the stream's context.
CUfunction as_function(CUkernel kernel) { return reinterpret_cast<CUfunction>(kernel); }

struct Registry {
  std::mutex mutex;
  std::map<std::pair<int, std::string>, CUkernel> loaded;  // by device and fingerprint
};

Registry& registry() {
  static Registry instance;
  return instance;
}

CUkernel load(const Device& device, const KernelSource& source) {
  auto& [mutex, loaded] = registry();
  const std::pair key(device.ordinal, source_fingerprint(source));
  std::unique_lock lock(mutex);
  if (const auto found = loaded.find(key); found != loaded.end()) return found->second;
  lock.unlock();

  const std::string cubin = obtain_cubin(source);
  const DeviceScope scope(device.ordinal);
  const RelaxedCaptureScope relaxed;
  CUlibrary library = nullptr;
  CUkernel kernel = nullptr;
  CUfunction function = nullptr;
  check(driver().cuLibraryLoadData(&library, cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
        "loading a kernel");
  check(driver().cuLibraryGetKernel(&kernel, library, source.name.c_str()), "finding a kernel");
  // Now, and not lazily at the first launch, where loading may wait for other streams.
  check(driver().cuKernelGetFunction(&function, kernel), "loading a kernel");
  const int dynamic_bytes =
      device.smem_bytes - attribute(kernel, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, device.ordinal);
  check(driver().cuKernelSetAttribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, dynamic_bytes, kernel,
                                      device.ordinal),
        "raising a kernel's shared memory limit");
  lock.lock();
  return loaded.try_emplace(key, kernel).first->second;
}

// Points into itself, so it stays where it is built.
struct LaunchConfig {
  std::array<CUlaunchAttribute, 3> attributes{};
  CUlaunchConfig config;

  LaunchConfig(const LaunchShape& shape, Stream stream, bool name_cluster)
      : config{.gridDimX = shape.blocks[0],
               .gridDimY = shape.blocks[1],
               .gridDimZ = shape.blocks[2],
               .blockDimX = static_cast<unsigned>(shape.threads),
               .blockDimY = 1,
               .blockDimZ = 1,
               .sharedMemBytes = static_cast<unsigned>(shape.smem_bytes),
               .hStream = stream,
               .attrs = attributes.data(),
               .numAttrs = 0} {
    if (name_cluster) {
      add(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION).clusterDim = {static_cast<unsigned>(shape.cluster), 1, 1};
    }
    if (shape.leaves_room) add(CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT).sharedMemCarveout = 100;
    if (shape.dependent) {
      add(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION).programmaticStreamSerializationAllowed = 1;
    }
  }
  LaunchConfig(const LaunchConfig&) = delete;
  LaunchConfig& operator=(const LaunchConfig&) = delete;
  ~LaunchConfig() = default;

  CUlaunchAttributeValue& add(CUlaunchAttributeID id) {
    CUlaunchAttribute& added = attributes.at(config.numAttrs++);
    added.id = id;
    return added.value;
  }
};

}  // namespace

Kernel::Kernel(const Device& device, const KernelSource& source)
    : kernel_(load(device, source)), ordinal_(device.ordinal) {}

void Kernel::launch_untyped(LaunchShape shape, const void* params, Stream stream) const {
  const bool starts_chain = shape.dependent && (shape.starts_chain || follows_ordinary_kernel(stream));
  if (starts_chain) shape.dependent = false;
  const LaunchConfig launch(shape, stream, shape.cluster > 1);
  void* argument = const_cast<void*>(params);
  check(driver().cuLaunchKernelEx(&launch.config, as_function(kernel_), &argument, nullptr),
        "launching a kernel");
  if (starts_chain) note_start_of_chain(stream);
}

int Kernel::resident_clusters(const LaunchShape& shape) const {
  LaunchShape one = shape;
  one.blocks = {static_cast<unsigned>(shape.cluster), 1, 1};
  one.dependent = one.leaves_room = false;
  const LaunchConfig launch(one, nullptr, true);
  int clusters = 0;
  check(driver().cuOccupancyMaxActiveClusters(&clusters, as_function(kernel_), &launch.config),
        "asking for occupancy");
  return clusters;
}

int Kernel::registers() const { return attribute(kernel_, CU_FUNC_ATTRIBUTE_NUM_REGS, ordinal_); }

bool is_compiled(const Device& device, const KernelSource& source) {
  {
    const std::scoped_lock lock(registry().mutex);
    if (registry().loaded.contains({device.ordinal, source_fingerprint(source)})) return true;
  }
  return find_cubin(source).has_value();
}

}  // namespace warpwright::gpu
