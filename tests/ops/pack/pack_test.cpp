#include "ops/pack/op.hpp"
#include "support/errors.hpp"
#include "support/testbeds.hpp"

namespace warpwright::pack {
namespace {

using test::RefusesWith;

constexpr Packing kMxfp4{PackedFormat::mxfp4};

constexpr Packing int4(std::int64_t group, DType scales = DType::bf16) {
  return {PackedFormat::int4, group, scales};
}

TEST(Pack, BadProblemsAreRefusedWithoutAGpu) {
  EXPECT_THAT([] { PackPlan({16, 192}); }, RefusesWith("k is 192, not a multiple of the group of 128"));
  EXPECT_THAT([] { PackPlan({16, 48, 1, kMxfp4}); }, RefusesWith("not a multiple of the group of 32"));
  EXPECT_THAT([] { PackPlan({16, 7, 1, int4(0)}); }, RefusesWith("k is 7, which is odd"));
  EXPECT_THAT([] { PackPlan({16, 96, 1, int4(48)}); }, RefusesWith("not 48"));
  EXPECT_THAT([] { PackPlan({16, 128, 1, int4(128, DType::fp32)}); }, RefusesWith("not fp32"));
  EXPECT_THAT([] { PackPlan({16, 128, 1, {}}); }, RefusesWith("needs a format"));
  EXPECT_THAT([] { PackPlan({-1, 128}); }, RefusesWith("n is -1"));
  EXPECT_THAT([] { PackPlan({16, 128, 65536}); }, RefusesWith("matrices is 65536"));
}

using GpuPack = test::OnHopper;

TEST_F(GpuPack, EveryFormatAndEdgeMatchesTheHost) {
  for (const PackProblem& problem : {PackProblem{1, 32, 1, int4(32)},
                                     {41, 2880, 2, int4(64, DType::fp16)},
                                     {33, 96, 3, int4(32, DType::fp16)},
                                     {48, 768, 1, int4(384)},
                                     {19, 134, 2, int4(0)},
                                     {72, 2912, 2, kMxfp4}}) {
    for (const Call::Kind kind : {Call::Kind::pack, Call::Kind::unpack, Call::Kind::widen}) {
      for (const bool other : {false, true}) {
        const Call call{kind, problem, other && problem.packing != kMxfp4, other ? problem.n / 32 * 16 : 0,
                        other ? DType::fp16 : DType::bf16};
        Testbed testbed(call, device(), measure::Purpose::checking, stream());
        EXPECT_EQ(test::failure_of_plan(testbed, stream()), "") << Op::describe(call);
      }
    }
  }
}

TEST_F(GpuPack, BadArgumentsAreRefused) {
  PackPlan({0, 128}).pack({}, nullptr, stream());
  const PackPlan plan({40, 128});
  EXPECT_THAT([&] { plan.pack({}, nullptr, stream()); }, RefusesWith("codes is 0x0"));
  EXPECT_THAT([&] { plan.widen(nullptr, 8, 8, DType::bf16, nullptr, stream()); },
              RefusesWith("first_row is 8"));
  EXPECT_THAT([&] { plan.widen(nullptr, 32, 9, DType::bf16, nullptr, stream()); }, RefusesWith("rows is 9"));
}

}  // namespace
}  // namespace warpwright::pack
