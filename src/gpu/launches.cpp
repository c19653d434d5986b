#include "gpu/launches.hpp"

#include <fmt/format.h>

#include <memory>
#include <vector>

#include "gpu/driver.hpp"

namespace warpwright::gpu {
namespace {

struct GraphReader {
  const SharedLibrary& library = driver().library;
  WARPWRIGHT_IMPORT(cuGraphGetNodes);
  WARPWRIGHT_IMPORT(cuGraphNodeGetType);
  WARPWRIGHT_IMPORT(cuGraphKernelNodeGetParams);
  WARPWRIGHT_IMPORT(cuFuncGetName);
  WARPWRIGHT_IMPORT(cuKernelGetName);
};

const GraphReader& reader() {
  static const GraphReader loaded;
  return loaded;
}

std::string describe_kernel(CUgraphNode node) {
  CUDA_KERNEL_NODE_PARAMS launch{};
  check(reader().cuGraphKernelNodeGetParams(node, &launch), "reading a captured kernel");
  const char* name = nullptr;
  check(launch.func != nullptr ? reader().cuFuncGetName(&name, launch.func)
                               : reader().cuKernelGetName(&name, launch.kern),
        "reading a kernel's name");
  return fmt::format("{}<<<({},{},{}),({},{},{})>>>", name, launch.gridDimX, launch.gridDimY, launch.gridDimZ,
                     launch.blockDimX, launch.blockDimY, launch.blockDimZ);
}

}  // namespace

std::string launches_of(Stream stream, const std::function<void()>& enqueue) {
  check(driver().cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED), "starting a capture");
  std::exception_ptr failure;
  try {
    enqueue();
  } catch (...) {
    failure = std::current_exception();
  }
  CUgraph captured = nullptr;
  const CUresult ended = driver().cuStreamEndCapture(stream, &captured);
  const std::unique_ptr<CUgraph_st, decltype(Driver::cuGraphDestroy)> owner(captured,
                                                                            driver().cuGraphDestroy);
  if (failure) std::rethrow_exception(failure);
  check(ended, "ending a capture");

  std::size_t count = 0;
  check(reader().cuGraphGetNodes(captured, nullptr, &count), "counting a graph's nodes");
  std::vector<CUgraphNode> nodes(count);
  if (count > 0) check(reader().cuGraphGetNodes(captured, nodes.data(), &count), "listing a graph's nodes");
  std::string text;
  for (CUgraphNode node : nodes) {
    CUgraphNodeType type{};
    check(reader().cuGraphNodeGetType(node, &type), "reading a node's type");
    if (type == CU_GRAPH_NODE_TYPE_KERNEL) text += (text.empty() ? "" : " + ") + describe_kernel(node);
  }
  return text;
}

}  // namespace warpwright::gpu
