// Times every candidate of each problem on the GPU, as data for the cost model.
//
//   sweep < problems > timings
//
// Both are JSON Lines. A problem may carry "configs" to time in place of the candidates, and "sustained":
// true.
#include <iostream>
#include <nlohmann/json.hpp>

#include "ops/gemm/cost_model/calibration.hpp"
#include "ops/gemm/cost_model/recorded_sweep.hpp"
#include "ops/gemm/problem.hpp"
#include "ops/gemm/sm90/candidates.hpp"

int main() {
  using namespace warpwright;
  try {
    std::vector<cost_model::Sample> samples;
    for (std::string line; std::getline(std::cin, line);) {
      const Json request = Json::parse(line);
      cost_model::Sample& sample =
          samples.emplace_back(cost_model::Sample{{canonical(problem_from_json(request)), gpu::device(0)}});
      sample.sustained = request.value("sustained", false);
      for (const Json& config : request.value("configs", Json::array()))
        sample.configs.push_back(gemm::config_from_json(config));
      if (sample.configs.empty()) sample.configs = gemm::candidates(sample.task);
    }
    gemm::time_samples(samples, [](const cost_model::Sample& sample) {
      std::cout << cost_model::sample_line(sample) << std::flush;
    });
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "sweep: " << error.what() << '\n';
    return 1;
  }
}
