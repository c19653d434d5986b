#include "ops/reorder/op.hpp"
#include "support/errors.hpp"
#include "support/testbeds.hpp"

namespace warpwright::reorder {
namespace {

using test::RefusesWith;

TEST(Reorder, BadProblemsAreRefusedWithoutAGpu) {
  EXPECT_THAT([] { Plan({4, 100}); }, RefusesWith("not a multiple of 8"));
  EXPECT_THAT([] { Plan({4, 0}); }, RefusesWith("width is 0"));
  EXPECT_THAT([] { Plan({-1, 64}); }, RefusesWith("rows is -1"));
}

using GpuReorder = test::OnHopper;

TEST_F(GpuReorder, AnyWidthIsRight) {
  for (const std::int64_t width : {8, 1024, 1032, 14336}) {
    Testbed testbed({5, width}, device(), measure::Purpose::checking, stream());
    EXPECT_EQ(test::failure_of_plan(testbed, stream()), "") << width;
  }
  Plan({0, 64}).launch({}, stream());
  EXPECT_THAT([&] { Plan({1, 64}).launch({}, stream()); }, RefusesWith("x is 0x0"));
}

}  // namespace
}  // namespace warpwright::reorder
