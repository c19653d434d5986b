#include "ops/gemm/cost_model/recorded_sweep.hpp"

#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>
#include <utility>

namespace warpwright::cost_model {

std::string sample_line(const Sample& sample) {
  Json line = problem_to_json(sample.task.problem);
  line["gpu"] = sample.task.device.name;
  if (sample.sustained) line["sustained"] = true;
  for (std::size_t i = 0; i < sample.configs.size(); ++i) {
    Json row = Json::array();
    gemm::GemmConfig config = sample.configs[i];
    const int consumers_k = std::exchange(config.tiling.consumers_k, 1);
    for (const Json& value : gemm::config_to_json(config)) {
      row.push_back(value.is_boolean() ? Json(value.get<int>()) : value);
    }
    row.push_back(std::round(sample.times_us[i] * 100) / 100);
    if (consumers_k > 1) row.push_back(consumers_k);
    line["timings"].push_back(row);
  }
  return line.dump() + '\n';
}

std::vector<Sample> read_sweep(const std::filesystem::path& file) {
  std::ifstream lines(file);
  if (!lines) throw std::invalid_argument("cannot read " + file.string());
  std::vector<Sample> samples;
  for (std::string text; std::getline(lines, text);) {
    const Json line = Json::parse(text);
    Sample& sample = samples.emplace_back(
        Sample{{problem_from_json(line), device_like(datasheet(line.at("gpu").get<std::string>()))}});
    sample.sustained = line.value("sustained", false);
    for (const Json& row : line.at("timings")) {
      Json config = gemm::config_to_json({});
      std::size_t column = 0;
      for (Json& value : config) {
        const Json& given = row.at(column++);
        value = value.is_boolean() ? Json(given != 0) : given;
      }
      if (row.size() > column + 1) config["consumers_k"] = row.back();
      sample.configs.push_back(gemm::config_from_json(config));
      sample.times_us.push_back(row.at(column));
    }
  }
  return samples;
}

}  // namespace warpwright::cost_model
