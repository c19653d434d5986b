#include "ops/gemm/cost_model/fitting.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "ops/gemm/cost_model/hopper.hpp"

namespace warpwright::cost_model {
namespace {

constexpr double kSoftError = 0.03;  // larger errors count linearly, so that outliers do not rule
constexpr double kCommonShare =
    0.6;                          // of an error that a whole sample shares is forgiven: it changes no pick
constexpr double kAnchor = 0.02;  // for each sample: the cost of moving a constant by a factor of e

double as_timed(const Prediction& prediction, const Sample& sample) {
  return sample.sustained ? prediction.time_us : prediction.shared_clock_us;
}

double loss(const Sample& sample, const Peaks& peaks) {
  const Model model(sample.task, peaks);
  const double best_us = std::ranges::min(sample.times_us);
  std::vector<double> errors;
  std::vector<double> weights;  // it is the fast configs that must be told apart
  for (std::size_t i = 0; i < sample.configs.size(); ++i) {
    errors.push_back(std::log(as_timed(model.predict(sample.configs[i]), sample) / sample.times_us[i]));
    weights.push_back(std::pow(best_us / sample.times_us[i], 2));
  }
  const double total = std::reduce(weights.begin(), weights.end());
  const double common = std::inner_product(errors.begin(), errors.end(), weights.begin(), 0.0) / total;
  double sum = 0;
  for (std::size_t i = 0; i < errors.size(); ++i) {
    sum += weights[i] * (std::hypot(1, (errors[i] - kCommonShare * common) / kSoftError) - 1);
  }
  return sum / total;
}

}  // namespace

Predictor predictor_for(const PeaksOf& peaks_of) {
  return [peaks_of](const gemm::GemmConfig& config, const Sample& sample) {
    return as_timed(predict(config, sample.task, peaks_of(sample.task.device)), sample);
  };
}

Accuracy accuracy(const std::vector<Sample>& samples, const Predictor& predict_us) {
  Accuracy result;
  const auto count = static_cast<double>(samples.size());
  for (const Sample& sample : samples) {
    std::vector<std::pair<double, double>> ranked;  // predicted, measured
    for (std::size_t i = 0; i < sample.configs.size(); ++i) {
      const auto [predicted_us, measured_us] =
          ranked.emplace_back(predict_us(sample.configs[i], sample), sample.times_us[i]);
      result.time_error +=
          std::abs(predicted_us / measured_us - 1) / static_cast<double>(sample.configs.size()) / count;
    }
    std::ranges::stable_sort(ranked, {}, &std::pair<double, double>::first);
    ranked.resize(std::min<std::size_t>(ranked.size(), 8));
    const double best_us = std::ranges::min(sample.times_us);
    result.first_pick += best_us / ranked.front().second / count;
    result.worst_first_pick = std::min(result.worst_first_pick, best_us / ranked.front().second);
    result.top_eight +=
        best_us / std::ranges::min(ranked, {}, &std::pair<double, double>::second).second / count;
  }
  return result;
}

Constants fit_constants(const std::vector<Sample>& samples, const PeaksOf& peaks_of, ConstantGroup group) {
  std::vector<Peaks> peaks;
  peaks.reserve(samples.size());
  for (const Sample& sample : samples) peaks.push_back(peaks_of(sample.task.device));
  const Constants start = peaks.at(0).constants;
  Constants fitted = start;
  const auto total_loss = [&] {
    double sum = 0;
    for (const auto& [name, member] : group) {
      sum += kAnchor * static_cast<double>(samples.size()) *
             std::pow(std::log(fitted.*member / start.*member), 2);
      for (Peaks& card : peaks) card.constants.*member = fitted.*member;
    }
    for (std::size_t i = 0; i < samples.size(); ++i) sum += loss(samples[i], peaks[i]);
    return sum;
  };
  // One constant at a time, in ever smaller steps.
  double best = total_loss();
  for (const double step : {1.4, 1.2, 1.1, 1.04, 1.015}) {
    for (int pass = 0; pass < 6; ++pass) {
      for (const auto& [name, member] : group) {
        for (const double factor : {step, 1 / step}) {
          const double before = std::exchange(fitted.*member, fitted.*member * factor);
          const double tried = total_loss();
          if (tried < best) {
            best = tried;
            break;
          }
          fitted.*member = before;
        }
      }
    }
  }
  return fitted;
}

}  // namespace warpwright::cost_model
