#include "ops/training/kernels.hpp"
#include "ops/training/op.hpp"
#include "support/errors.hpp"
#include "support/testbeds.hpp"

namespace warpwright::training {
namespace {

TEST(Training, OtherTypesAreRefusedWithoutAGpu) {
  EXPECT_THAT([] { Kernels(DType::fp32, {}); }, test::RefusesWith("not fp32"));
}

class GpuTraining : public test::OnHopper {
 protected:
  void expect_right(Pass pass, int rows, std::initializer_list<int> widths) {
    for (const int width : widths) {
      for (const int kind : {0, 1, 2, 3}) {
        const Problem problem{pass, kind % 2 == 1, rows, width, DType::bf16, kind / 2 == 1};
        Testbed testbed(problem, device(), measure::Purpose::checking, stream());
        EXPECT_EQ(test::failure_of_plan(testbed, stream()), "") << Op::describe(problem);
      }
    }
  }
};

TEST_F(GpuTraining, NormsOfAnyWidthAreRight) {
  expect_right(Pass::norm, 50, {8, 264, 520, 4096, 5376, 8192});
}

TEST_F(GpuTraining, HeadsOfAnySizeAreRight) { expect_right(Pass::rope, 7, {16, 32, 64, 128, 256, 512}); }

TEST_F(GpuTraining, GatesOfAnyWidthAreRight) { expect_right(Pass::gate, 3, {8, 768, 2048, 2056, 14336}); }

TEST_F(GpuTraining, AnyVocabularyIsRight) { expect_right(Pass::loss, 11, {1, 7, 9, 1023, 32000, 151665}); }

TEST_F(GpuTraining, CastsOfAnySizeAreRightBitForBit) {
  for (const int rows : {1, 128, 300}) expect_right(Pass::cast, rows, {8, 128, 576});
}

TEST_F(GpuTraining, GatesAreCastBitForBit) {
  for (const int rows : {1, 128, 300}) expect_right(Pass::gate_cast, rows, {256, 768});
}

TEST_F(GpuTraining, CopiesOfAnySizeAreScaled) { expect_right(Pass::scale, 3, {8, 2736, 8192}); }

TEST_F(GpuTraining, EmbeddingsOfAnyWidthAreRight) { expect_right(Pass::embedding, 90, {8, 576, 2056}); }

}  // namespace
}  // namespace warpwright::training
