#include "gpu/captured_chain.hpp"

#include <algorithm>
#include <optional>
#include <span>
#include <unordered_set>
#include <utility>
#include <vector>

#include "gpu/driver.hpp"

namespace warpwright::gpu {
namespace {

struct Capture {
  cuuint64_t id;
  std::span<const CUgraphNode> last;  // valid until the stream's next call
};

std::optional<Capture> capture_of(Stream stream) {
  CUstreamCaptureStatus status{};
  cuuint64_t id = 0;
  const CUgraphNode* nodes = nullptr;
  const CUgraphEdgeData* edges = nullptr;
  std::size_t count = 0;
  check(driver().cuStreamGetCaptureInfo(stream, &status, &id, nullptr, &nodes, &edges, &count),
        "asking for a stream's capture");
  if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return std::nullopt;
  return Capture{id, {nodes, count}};
}

std::unordered_set<CUgraphNode>& chain_starts(const Capture& capture) {
  thread_local cuuint64_t id = 0;
  thread_local std::unordered_set<CUgraphNode> starts;
  if (std::exchange(id, capture.id) != capture.id) starts.clear();
  return starts;
}

bool is_dependent(CUgraphNode node) {
  std::size_t count = 0;
  check(driver().cuGraphNodeGetDependencies(node, nullptr, nullptr, &count), "counting a node's edges");
  if (count == 0) return false;
  std::vector<CUgraphNode> before(count);
  std::vector<CUgraphEdgeData> edges(count);
  check(driver().cuGraphNodeGetDependencies(node, before.data(), edges.data(), &count),
        "reading a node's edges");
  return std::ranges::any_of(
      edges, [](const CUgraphEdgeData& edge) { return edge.type == CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC; });
}

}  // namespace

bool follows_ordinary_kernel(Stream stream) {
  const std::optional<Capture> capture = capture_of(stream);
  return capture && std::ranges::none_of(capture->last, [&](CUgraphNode node) {
           return chain_starts(*capture).contains(node) || is_dependent(node);
         });
}

void note_start_of_chain(Stream stream) {
  if (const auto capture = capture_of(stream))
    chain_starts(*capture).insert(capture->last.begin(), capture->last.end());
}

}  // namespace warpwright::gpu
