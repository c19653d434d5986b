#include <gmock/gmock.h>

#include "base/problem.hpp"
#include "workload/workload.hpp"

namespace warpwright {
namespace {

TEST(Products, LlamaHasFiveFusedProducts) {
  std::vector<std::string> found;
  for (const WorkItem& item : load_workload({"llama-3.1-8b"}, {.tokens = {16}}).items) {
    found.push_back(std::to_string(item.count) + " of " + describe(item.problem));
  }
  EXPECT_THAT(found, testing::ElementsAre("32 of 16x6144x4096 nt bf16", "32 of 16x4096x4096 nt bf16",
                                          "32 of 16x28672x4096 nt bf16", "32 of 16x4096x14336 nt bf16",
                                          "1 of 16x128256x4096 nt bf16"));
}

}  // namespace
}  // namespace warpwright
