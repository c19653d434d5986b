#include "ops/gemm/cost_model/peaks.hpp"

#include <fmt/format.h>

#include <array>
#include <nlohmann/json.hpp>

#include "base/files.hpp"
#include "base/log.hpp"
#include "ops/gemm/problem_json.hpp"

namespace warpwright {
namespace fs = std::filesystem;
namespace {

constexpr int kFormatVersion = 1;

constexpr std::array<std::pair<const char*, double Peaks::*>, 5> kMembers{
    {{"burst_tflops", &Peaks::burst_tflops},
     {"sustained_tflops", &Peaks::sustained_tflops},
     {"hbm_gb_per_s", &Peaks::hbm_gb_per_s},
     {"l2_gb_per_s", &Peaks::l2_gb_per_s},
     {"launch_us", &Peaks::launch_us}}};

// A card has one file whether it is named by the driver or by a user.
fs::path file_for(const fs::path& store_folder, const std::string& gpu_name) {
  const auto sheet = find_datasheet(gpu_name);
  return store_folder / "ceilings" /
         fmt::format("{}.v{}.json", sheet ? sheet->id : fingerprint(gpu_name), kFormatVersion);
}

}  // namespace

Peaks usual_peaks(const Datasheet& gpu) {
  const bool has_h100_memory = gpu.memory_gb_per_s < 3600;
  return {.burst_tflops = 0.80 * gpu.bf16_tflops,
          .sustained_tflops = 0.68 * gpu.bf16_tflops,
          .hbm_gb_per_s = 0.94 * gpu.memory_gb_per_s,
          .l2_gb_per_s = 65.0 * gpu.sms,
          .launch_us = 1.0,
          .constants = has_h100_memory ? cost_model::kH100Constants : cost_model::Constants{}};
}

std::optional<Peaks> load_peaks(const fs::path& store_folder, const std::string& gpu_name) {
  fs::path path = file_for(store_folder, gpu_name);
  std::error_code absent;
  // A release that did not know the card filed it under its driver's name.
  if (!fs::exists(path, absent))
    path.replace_filename(fmt::format("{}.v{}.json", fingerprint(gpu_name), kFormatVersion));
  if (!fs::exists(path, absent)) return std::nullopt;
  const Json json = read_small_json(path);
  Peaks peaks;
  for (const auto& [key, member] : kMembers) {
    if (!json.contains(key) || !json[key].is_number() || json[key] <= 0) {
      warn_once(fmt::format("{} is damaged and is ignored; run `warpwright calibrate` again", path.string()));
      return std::nullopt;
    }
    peaks.*member = json[key];
  }
  // A constant that the file lacks, being from another release, keeps the card's usual value.
  if (const auto sheet = find_datasheet(gpu_name)) peaks.constants = usual_peaks(*sheet).constants;
  const Json constants = json.value("constants", Json());
  for (const auto& [key, member] : cost_model::kConstantNames) {
    if (constants.contains(key) && constants[key].is_number() && constants[key] > 0) {
      peaks.constants.*member = constants[key];
    }
  }
  return peaks;
}

Json peaks_to_json(const Peaks& peaks) {
  Json json;
  for (const auto& [key, member] : kMembers) json[key] = peaks.*member;
  for (const auto& [key, member] : cost_model::kConstantNames)
    json["constants"][key] = peaks.constants.*member;
  return json;
}

void save_peaks(const fs::path& store_folder, const std::string& gpu_name, const Peaks& peaks) {
  Json json{{"warpwright_ceilings", kFormatVersion}, {"gpu", gpu_name}};
  json.update(peaks_to_json(peaks));
  write_file_atomically(file_for(store_folder, gpu_name), json.dump(1) + '\n');
}

gpu::Device device_like(const Datasheet& gpu) {
  return {.name = gpu.name,
          .architecture = gpu.compute_capability,
          .sm_count = gpu.sms,
          .smem_bytes = (gpu.shared_kib_per_sm - 1) * 1024,
          .l2_bytes = static_cast<std::int64_t>(gpu.l2_mib * (1 << 20))};
}

Peaks peaks_for(const gpu::Device& device, const fs::path& store_folder) {
  return load_peaks(store_folder, device.name).value_or(usual_peaks(device));
}

Peaks usual_peaks(const gpu::Device& device) {
  if (const auto sheet = find_datasheet(device.name)) return usual_peaks(*sheet);
  Datasheet scaled = datasheet("h100");
  const double share = static_cast<double>(device.sm_count) / scaled.sms;
  scaled.bf16_tflops *= share;
  scaled.memory_gb_per_s *= share;
  scaled.sms = device.sm_count;
  return usual_peaks(scaled);
}

}  // namespace warpwright
