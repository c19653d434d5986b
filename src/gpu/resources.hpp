// Move-only owners of device memory, streams, events and graphs.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "warpwright/export.hpp"

struct CUevent_st;
struct CUgraphExec_st;

namespace warpwright::gpu {

struct Release {
  void operator()(std::byte* memory) const;
  void operator()(CUstream_st* stream) const;
  void operator()(CUevent_st* event) const;
  void operator()(CUgraphExec_st* graph) const;
};

class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(std::size_t bytes);  // throws OutOfMemory

  [[nodiscard]] std::byte* data() const { return memory_.get(); }
  [[nodiscard]] std::size_t bytes() const { return bytes_; }

 private:
  std::unique_ptr<std::byte, Release> memory_;
  std::size_t bytes_ = 0;
};

using OwnedStream = std::unique_ptr<CUstream_st, Release>;
using Event = std::unique_ptr<CUevent_st, Release>;
using Graph = std::unique_ptr<CUgraphExec_st, Release>;

OwnedStream make_stream();  // independent of the default stream
void synchronize(Stream stream);

Event record_event(Stream stream);
double elapsed_us(const Event& start, const Event& stop);

// What `enqueue` puts on the stream, ready to replay.
Graph capture(Stream stream, const std::function<void()>& enqueue);
void replay(const Graph& graph, Stream stream);

std::size_t free_memory_bytes();
void set_bytes(void* memory, unsigned char value, std::size_t bytes, Stream stream);

// Between host and device memory, in either direction. Waits for the stream.
void copy_and_wait(void* to, const void* from, std::size_t bytes, Stream stream);

}  // namespace warpwright::gpu
