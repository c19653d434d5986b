// The Hopper cost model, against times recorded on an H100 and an H200.
#include "ops/gemm/cost_model/hopper.hpp"

#include <gtest/gtest.h>

#include "base/files.hpp"
#include "ops/gemm/cost_model/recorded_sweep.hpp"
#include "ops/gemm/sm90/candidates.hpp"
#include "ops/gemm/sm90/fit.hpp"
#include "ops/gemm/sm90/precompiled.hpp"
#include "support/folders.hpp"

namespace warpwright::cost_model {
namespace {

Peaks h200() { return usual_peaks(datasheet("h200")); }

Peaks usual(const gpu::Device& device) { return usual_peaks(device); }

Prediction best_for(const GemmProblem& problem) {
  const gemm::Task task{problem, device_like(datasheet("h200"))};
  return rank(gemm::candidates(task), task, h200()).at(0).prediction;
}

TEST(HopperModel, MeetsItsTargetsOnShapesThatItWasNotFittedOn) {
  const std::vector<Sample> samples = read_sweep(test::fixtures_folder() / "sweep-held-out.jsonl");
  ASSERT_GE(samples.size(), 90);
  for (const Sample& sample : samples) {
    for (const gemm::GemmConfig& config : sample.configs)
      ASSERT_EQ(gemm::why_unfit(config, sample.task), std::nullopt);
  }
  const Accuracy found = accuracy(samples, predictor_for(usual));
  EXPECT_GE(found.first_pick, 0.97);
  EXPECT_GE(found.top_eight, 0.99);
  EXPECT_LE(found.time_error, 0.08);
}

TEST(HopperModel, RanksEightBitAndGroupedProductsThatItWasNotFittedOn) {
  const std::vector<Sample> samples = read_sweep(test::fixtures_folder() / "sweep-scaled-held-out.jsonl");
  ASSERT_GE(samples.size(), 25);
  const Accuracy found = accuracy(samples, predictor_for(usual));
  EXPECT_GE(found.first_pick, 0.94);
  EXPECT_GE(found.top_eight, 0.99);
  EXPECT_LE(found.time_error, 0.12);
}

TEST(HopperModel, RanksNarrowWeightsThatItWasNotFittedOn) {
  const std::vector<Sample> samples = read_sweep(test::fixtures_folder() / "sweep-widened-held-out.jsonl");
  ASSERT_GE(samples.size(), 40);
  const Accuracy found = accuracy(samples, predictor_for(usual));
  EXPECT_GE(found.first_pick, 0.96);
  EXPECT_LE(found.time_error, 0.09);
}

TEST(HopperModel, AnH100sOwnConstantsPredictItBetterThanAnH200s) {
  std::vector<Sample> samples = read_sweep(test::fixtures_folder() / "sweep-held-out.jsonl");
  std::erase_if(samples,
                [](const Sample& sample) { return sample.task.device.name != datasheet("h100").name; });
  ASSERT_GE(samples.size(), 30);
  Peaks borrowed = usual_peaks(datasheet("h100"));
  borrowed.constants = h200().constants;
  EXPECT_LT(accuracy(samples, predictor_for(usual)).time_error,
            accuracy(samples, predictor_for(always(borrowed))).time_error);
}

TEST(HopperModel, RanksLargeProductsByWhatTheyMoveForEachFlop) {
  const gemm::Task task{{.m = 4096, .n = 4096, .k = 8192}, device_like(datasheet("h200"))};
  const gemm::GemmConfig small = usual_config(
      {.cols = 128, .stages = 6, .pingpong = true, .cluster_m = 2, .store = gemm::StoreMode::staged}, task);
  const gemm::GemmConfig large = usual_config({.cluster_m = 2}, task);
  const std::vector<Ranked> ranked = rank({small, large}, task, h200());
  EXPECT_EQ(ranked[0].config, large);
  const auto slowing = [](const Ranked& one) {
    return one.prediction.time_us / one.prediction.shared_clock_us;
  };
  EXPECT_GT(slowing(ranked[1]), 1.02 * slowing(ranked[0]));
  EXPECT_LE(accuracy(read_sweep(test::fixtures_folder() / "sweep-sustained.jsonl"), predictor_for(usual))
                .time_error,
            0.02);
}

TEST(HopperModel, PrefersPersistentBlocksOverManyWavesOfSingleTiles) {
  const gemm::Task task{{.m = 8192, .n = 8192, .k = 4096, .dtype = DType::e4m3},
                        device_like(datasheet("h200"))};
  EXPECT_FALSE(gemm::takes_one_tile(rank(gemm::precompiled_configs(task), task, h200()).at(0).config.tiling));
}

TEST(HopperModel, NamesTheBound) {
  EXPECT_EQ(best_for({.m = 64, .n = 4096, .k = 4096, .experts = 64}).bound, "HBM");
  EXPECT_EQ(best_for({.m = 8192, .n = 8192, .k = 8192, .dtype = DType::e4m3}).bound, "tensor");
  EXPECT_EQ(best_for({.m = 1, .n = 8192, .k = 8192}).bound, "HBM");
  EXPECT_EQ(best_for({.m = 8192, .n = 8192, .k = 8192}).bound, "tensor");
}

TEST(HopperModel, FittingRecoversFromWrongConstants) {
  std::vector<Sample> samples = read_sweep(test::fixtures_folder() / "sweep-fitted.jsonl");
  std::erase_if(samples, [](const Sample& sample) {
    return sample.task.problem.k != 3584 || sample.task.device.name != datasheet("h200").name;
  });
  Peaks wrong = h200();
  wrong.constants.tensor_duty /= 2;
  wrong.constants.launch_us *= 4;
  ASSERT_GT(accuracy(samples, predictor_for(always(wrong))).time_error, 0.2);
  wrong.constants = fit_constants(samples, always(wrong), kDenseConstants);
  EXPECT_LT(accuracy(samples, predictor_for(always(wrong))).time_error, 0.1);
}

TEST(Peaks, CalibratedOnesAreKeptAndDamagedOnesIgnored) {
  const test::TemporaryFolder store;
  const gpu::Device card = device_like(datasheet("h200"));
  Peaks measured = h200();
  measured.hbm_gb_per_s = 1234;
  measured.constants.trip_us = 0.777;
  save_peaks(store.path(), "NVIDIA H200", measured);
  EXPECT_EQ(peaks_for(card, store.path()).hbm_gb_per_s, 1234);
  EXPECT_EQ(peaks_for(card, store.path()).constants.trip_us, 0.777);
  write_file_atomically(visible_files(store.path() / "ceilings").at(0), "[1,");
  EXPECT_EQ(peaks_for(card, store.path()).hbm_gb_per_s, h200().hbm_gb_per_s);
}

}  // namespace
}  // namespace warpwright::cost_model
