#include <cstring>
#include <random>

#include "ops/moe/kernels.hpp"
#include "ops/moe/op.hpp"
#include "ops/moe/reference.hpp"
#include "ops/moe/routed.hpp"
#include "support/errors.hpp"
#include "support/testbeds.hpp"

namespace warpwright::moe {
namespace {

using test::RefusesWith;
using testing::ElementsAre;
using testing::FloatNear;

TEST(Moe, BadProblemsAreRefusedWithoutAGpu) {
  const auto plan_with = [](auto change) {
    return [=] {
      MoeProblem problem{4, 8, 2, 64, 24};
      change(problem);
      const MoePlan plan(problem);
    };
  };
  EXPECT_THAT(plan_with([](auto& p) { p.experts = 4097; }), RefusesWith("experts is 4097"));
  EXPECT_THAT(plan_with([](auto& p) { p.top = 0; }), RefusesWith("top is 0"));
  EXPECT_THAT(plan_with([](auto& p) { p.tokens = 1 << 30; }), RefusesWith("tokens is 1073741824"));
  EXPECT_THAT(plan_with([](auto& p) { p.inner = 20; }), RefusesWith("inner is 20, not a multiple of 8"));
  EXPECT_THAT(plan_with([](auto& p) { p.activation = Activation::relu; }), RefusesWith("not relu"));
  EXPECT_THAT(plan_with([](auto& p) { p.down.fp8 = true; }), RefusesWith("down has rows 24 elements apart"));
  EXPECT_THAT(plan_with([](auto& p) { p.gate_up = {.fp8 = true, .transposed = true}; }),
              RefusesWith("gate_up is transposed"));
  EXPECT_THAT([] { RoutedPlan({.block = {1, 4, 5, 64, 32}}); }, RefusesWith("top is 5"));
  EXPECT_THAT([] { RoutedPlan({.block = {1, 1025, 5, 64, 32}}); }, RefusesWith("experts is 1025"));
}

TEST(Moe, TheFirstProductAppliesTheActivationWhereItCan) {
  const auto activation = [](const ExpertFormat& format, std::int64_t inner, bool interleaved = false) {
    const MoeProblem problem{4, 8, 2, 64, inner, DType::bf16, Activation::geglu, format, {}, interleaved};
    EXPECT_FALSE(products(problem).gate_up.constant_b);  // its `ends` come from the kernel just before
    return products(problem).gate_up.activation;
  };
  EXPECT_EQ(activation({}, 24), Activation::geglu);
  EXPECT_EQ(activation({.packing = {PackedFormat::mxfp4}}, 32), Activation::geglu);
  EXPECT_EQ(activation({.packing = {PackedFormat::mxfp4}}, 24), Activation::none);
  EXPECT_EQ(activation({.transposed = true}, 24), Activation::none);
  EXPECT_EQ(activation({}, 24, true), Activation::none);
}

std::vector<u16> stored(const std::vector<float>& values, DType dtype) {
  std::vector<u16> bits(values.size());
  for (int i = 0; i < std::ssize(values); ++i) store_number(bits.data(), i, dtype, values[i]);
  return bits;
}

TEST(Moe, TheReferenceChoosesTheLowestOfEquals) {
  const auto logits = stored({0, 1, -INFINITY, 1}, DType::bf16);
  std::array<int, 3> chosen{};
  std::array<float, 3> shares{};
  compute_reference(ChooseParams{logits.data(), 4, chosen.data(), shares.data(), 1, 4, 3}, DType::bf16);
  EXPECT_THAT(chosen, ElementsAre(1, 3, 0));
  EXPECT_THAT(shares,
              ElementsAre(FloatNear(0.4223F, 1e-4F), FloatNear(0.4223F, 1e-4F), FloatNear(0.1554F, 1e-4F)));
}

class GpuMoe : public test::OnHopper {
 protected:
  template <class T>
  T* upload(const std::vector<T>& values) {
    std::byte* data = buffers_.emplace_back(values.size() * sizeof(T)).data();
    gpu::copy_and_wait(data, values.data(), values.size() * sizeof(T), stream());
    return reinterpret_cast<T*>(data);
  }

  template <class T>
  std::vector<T> download(const T* data, std::size_t count) {
    std::vector<T> values(count);
    gpu::copy_and_wait(values.data(), data, count * sizeof(T), stream());
    return values;
  }

  std::mt19937 random_{1};  // NOLINT(bugprone-random-generator-seed): failures must repeat

 private:
  std::vector<gpu::Buffer> buffers_;
};

TEST_F(GpuMoe, TheSortIsStableAtAnySize) {
  // With few SMs a block's range takes several rounds.
  for (const auto [tokens, top, experts, width, sm_limit] :
       std::vector<std::array<int, 5>>{{1, 1, 1, 8, 0},
                                       {1, 8, 128, 2056, 0},
                                       {37, 7, 4096, 1032, 0},
                                       {5000, 8, 255, 8, 0},
                                       {1111, 5, 3, 24, 2}}) {
    std::vector<i64> chosen(static_cast<std::size_t>(tokens) * top);
    for (i64& choice : chosen) choice = static_cast<i64>(random_() % (experts + 2)) - 1;
    std::vector<u16> x(static_cast<std::size_t>(tokens) * width);
    for (u16& value : x) value = random_();
    std::vector<u16> rows(chosen.size() * width + 8, 1);  // each output has a margin
    std::vector<int> places(chosen.size() + 1, -2);
    std::vector<int> ends(experts + 1, -2);
    u16* const gpu_rows = upload(rows);
    const SortParams params{
        upload(x), upload(chosen), gpu_rows, upload(places), upload(ends), tokens * top, top,
        experts,   width,          true};
    Kernels(DType::bf16, {.sm_limit = sm_limit}).sort(params, stream());
    compute_reference(SortParams{x.data(), chosen.data(), rows.data(), places.data(), ends.data(),
                                 tokens * top, top, experts, width, true});
    EXPECT_EQ(download(params.ends, ends.size()), ends) << tokens;
    EXPECT_EQ(download(params.places, places.size()), places) << tokens;
    EXPECT_EQ(download(gpu_rows, rows.size()), rows) << tokens;
  }
}

TEST_F(GpuMoe, ChoicesAreRightWithTiesInfinitiesAndNans) {
  // The sort itself chooses for the few, and a kernel before it for the many.
  for (const auto& [tokens, experts, top, dtype, renormalize] :
       std::vector<std::tuple<int, int, int, DType, bool>>{{3, 1, 1, DType::bf16, false},
                                                           {300, 8, 2, DType::bf16, true},
                                                           {5, 128, 8, DType::bf16, false},
                                                           {8, 60, 32, DType::fp16, true},
                                                           {9, 129, 32, DType::fp16, true},
                                                           {4, 1024, 10, DType::fp16, false}}) {
    const std::int64_t stride = experts + 3;
    std::vector<float> values(tokens * stride);
    for (float& value : values)
      value = static_cast<float>(random_() % 16) / (random_() % 4 == 0 ? 4.0F : -4.0F);
    std::fill_n(values.begin(), experts - 1, -INFINITY);
    values[stride + experts / 2] = NAN;
    const auto logits = stored(values, dtype);
    const int pairs = tokens * top;
    std::vector<int> chosen(pairs), places(pairs), ends(experts);
    std::vector<float> shares(pairs);
    std::vector<u16> x(std::size_t{8} * tokens), rows(std::size_t{8} * pairs);
    const ChooseParams router{upload(logits), stride, upload(chosen), upload(shares), tokens,
                              experts,        top,    renormalize};
    const SortParams params{
        upload(x), router.chosen, upload(rows), upload(places), upload(ends), pairs, top, experts,
        8,         false,         {},           router};
    Kernels(dtype, {}).sort(params, stream());
    compute_reference(
        ChooseParams{logits.data(), stride, chosen.data(), shares.data(), tokens, experts, top, renormalize},
        dtype);
    compute_reference(
        SortParams{x.data(), chosen.data(), rows.data(), places.data(), ends.data(), pairs, top, experts, 8});
    EXPECT_EQ(download(params.ends, ends.size()), ends) << experts;
    EXPECT_EQ(download(params.places, places.size()), places) << experts;
    const std::vector<float> got = download(router.shares, shares.size());
    for (std::size_t i = 0; i < got.size(); ++i) {
      const float tolerance = std::isnan(shares[i]) ? 0 : shares[i] * 4e-6F;
      EXPECT_THAT(got[i], testing::NanSensitiveFloatNear(shares[i], tolerance)) << experts;
    }
  }
}

TEST_F(GpuMoe, BlocksAreRightOnAllSmsAndOnFew) {
  for (const MoeProblem& problem : Op::shipped_problems()) {
    Testbed testbed(problem, device(), measure::Purpose::checking, stream());
    EXPECT_EQ(test::failure_of_plan(testbed, stream()), "") << describe(problem);
    EXPECT_EQ(test::failure_of_plan(testbed, stream(), {.sm_limit = 4}), "") << describe(problem);
  }
  MoePlan({0, 8, 2, 64, 32}).launch({}, {}, stream());
  EXPECT_THAT([&] { MoePlan({1, 128, 8, 64, 32}).launch({}, {}, stream()); }, RefusesWith("x is 0x0"));
}

}  // namespace
}  // namespace warpwright::moe
