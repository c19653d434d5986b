// Which launches of a capture are dependent ones.
#include "gpu/captured_chain.hpp"

#include "gpu/driver.hpp"
#include "gpu/kernel.hpp"
#include "support/gpu.hpp"

namespace warpwright::gpu {
namespace {

const KernelSource kIncrement{"increment", R"(#include "kernels/ptx/sync.cuh"
extern "C" __global__ void increment(unsigned short* count) {
  warpwright::ptx::launch_dependents();
  warpwright::ptx::wait_for_prior_grids();
  ++*count;
})"};

class GpuCapturedChain : public test::OnHopper {
 protected:
  // The kind of edge that leads to the last captured kernel.
  [[nodiscard]] bool last_is_dependent() const {
    CUstreamCaptureStatus status{};
    const CUgraphNode* last = nullptr;
    const CUgraphEdgeData* next_edges = nullptr;
    std::size_t count = 0;
    check(driver().cuStreamGetCaptureInfo(stream(), &status, nullptr, nullptr, &last, &next_edges, &count),
          "");
    CUgraphNode before = nullptr;
    CUgraphEdgeData edge{};
    check(driver().cuGraphNodeGetDependencies(*last, &before, &edge, &count), "");
    return count == 1 && edge.type == CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
  }
};

TEST_F(GpuCapturedChain, ALaunchIsDependentOnlyBehindAKernelThatTakesPart) {
  const Kernel kernel(device(), kIncrement);
  const Buffer count(2);
  constexpr LaunchShape kOrdinary{.threads = 1};
  constexpr LaunchShape kDependent{.threads = 1, .dependent = true};
  constexpr LaunchShape kStart{.threads = 1, .dependent = true, .starts_chain = true};
  EXPECT_FALSE(follows_ordinary_kernel(stream()));  // an eager launch cannot know
  for (int round = 0; round < 2; ++round) {
    std::string edges;
    const Graph graph = capture(stream(), [&] {
      set_bytes(count.data(), 0, 2, stream());
      for (const LaunchShape& shape :
           {kDependent, kDependent, kDependent, kOrdinary, kDependent, kDependent, kStart, kDependent}) {
        kernel.launch(shape, std::array{count.data()}, stream());
        edges += last_is_dependent() ? 'd' : 'o';
      }
    });
    EXPECT_EQ(edges, "oddoodod");
    replay(graph, stream());
    EXPECT_EQ(test::download(count, stream()).front(), 8);
  }
}

}  // namespace
}  // namespace warpwright::gpu
