#include "gpu/resources.hpp"

#include <bit>

#include "gpu/driver.hpp"

namespace warpwright::gpu {
namespace {

CUdeviceptr address(const void* pointer) { return std::bit_cast<CUdeviceptr>(pointer); }

struct DestroyGraph {
  void operator()(CUgraph graph) const { driver().cuGraphDestroy(graph); }
};

}  // namespace

void Release::operator()(std::byte* memory) const { driver().cuMemFree(address(memory)); }
void Release::operator()(CUstream_st* stream) const { driver().cuStreamDestroy(stream); }
void Release::operator()(CUevent_st* event) const { driver().cuEventDestroy(event); }
void Release::operator()(CUgraphExec_st* graph) const { driver().cuGraphExecDestroy(graph); }

Buffer::Buffer(std::size_t bytes) : bytes_(bytes) {
  if (bytes == 0) return;
  CUdeviceptr memory = 0;
  check(driver().cuMemAlloc(&memory, bytes), "allocating memory");
  memory_.reset(std::bit_cast<std::byte*>(memory));
}

OwnedStream make_stream() {
  CUstream stream = nullptr;
  check(driver().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "creating a stream");
  return OwnedStream(stream);
}

void synchronize(Stream stream) { check(driver().cuStreamSynchronize(stream), "running a stream"); }

Event record_event(Stream stream) {
  CUevent created = nullptr;
  check(driver().cuEventCreate(&created, CU_EVENT_DEFAULT), "creating an event");
  Event event(created);
  check(driver().cuEventRecord(created, stream), "recording an event");
  return event;
}

double elapsed_us(const Event& start, const Event& stop) {
  float time_ms = 0;
  check(driver().cuEventElapsedTime(&time_ms, start.get(), stop.get()), "reading events");
  return 1e3 * time_ms;
}

Graph capture(Stream stream, const std::function<void()>& enqueue) {
  check(driver().cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED), "starting a capture");
  CUgraph captured = nullptr;
  try {
    enqueue();
  } catch (...) {
    if (driver().cuStreamEndCapture(stream, &captured) == CUDA_SUCCESS) DestroyGraph{}(captured);
    throw;
  }
  check(driver().cuStreamEndCapture(stream, &captured), "ending a capture");
  const std::unique_ptr<CUgraph_st, DestroyGraph> owner(captured);
  CUgraphExec graph = nullptr;
  check(driver().cuGraphInstantiateWithFlags(&graph, captured, 0), "instantiating a graph");
  return Graph(graph);
}

void replay(const Graph& graph, Stream stream) {
  check(driver().cuGraphLaunch(graph.get(), stream), "replaying a graph");
}

std::size_t free_memory_bytes() {
  std::size_t free = 0;
  std::size_t total = 0;
  check(driver().cuMemGetInfo(&free, &total), "asking for free memory");
  return free;
}

void set_bytes(void* memory, unsigned char value, std::size_t bytes, Stream stream) {
  if (bytes > 0) check(driver().cuMemsetD8Async(address(memory), value, bytes, stream), "setting memory");
}

void copy_and_wait(void* to, const void* from, std::size_t bytes, Stream stream) {
  if (bytes > 0) check(driver().cuMemcpyAsync(address(to), address(from), bytes, stream), "copying memory");
  synchronize(stream);
}

}  // namespace warpwright::gpu
