#include "ops/gemm/problem_json.hpp"

#include <nlohmann/json.hpp>
#include <stdexcept>

#include "ops/gemm/problem.hpp"

namespace warpwright {
namespace {

constexpr std::array<std::pair<const char*, Strides GemmProblem::*>, 4> kOperands{
    {{"a", &GemmProblem::a}, {"b", &GemmProblem::b}, {"c", &GemmProblem::c}, {"d", &GemmProblem::d}}};

std::int64_t whole(const Json& json, const std::string& key) {
  if (!json.at(key).is_number_integer()) {
    throw std::invalid_argument(key + " must be a whole number, not " + json.at(key).dump());
  }
  return json.at(key).get<std::int64_t>();
}

}  // namespace

Json problem_to_json(const GemmProblem& problem) {
  Json json{{"m", problem.m},
            {"n", problem.n},
            {"k", problem.k},
            {"batch", problem.batch},
            {"dtype", name(problem.dtype)},
            {"layout", name(problem.layout)}};
  if (problem.b_dtype) json["b_dtype"] = name(*problem.b_dtype);
  if (problem.out_dtype) json["out_dtype"] = name(*problem.out_dtype);
  if (problem.bias) json["bias"] = true;
  if (problem.addend) json["addend"] = true;
  if (problem.activation != Activation::none) json["activation"] = name(problem.activation);
  if (part_count(problem) > 1) json["parts"] = problem.parts;
  if (problem.scaling != Scaling::tensor) json["scaling"] = name(problem.scaling);
  if (problem.fast_accumulation) json["fast_accumulation"] = true;
  if (problem.norm) json["norm"] = true;
  if (problem.constant_b) json["constant_b"] = true;
  if (problem.experts > 0) json["experts"] = problem.experts;
  if (problem.grouped_k) json["grouped_k"] = true;
  if (is_packed(problem.packing)) json["packing"] = name(problem.packing.format);
  if (problem.packing.format == PackedFormat::int4) {
    json["group"] = problem.packing.group;
    json["scale_dtype"] = name(problem.packing.scale_dtype);
  }
  for (const auto& [operand, member] : kOperands) {
    const Strides& strides = problem.*member;
    if (strides.row) json[std::string("ld") + operand] = *strides.row;
    if (strides.batch) json[std::string("batch_stride_") + operand] = *strides.batch;
  }
  return json;
}

GemmProblem problem_from_json(const Json& json) {
  GemmProblem problem{.m = whole(json, "m"), .n = whole(json, "n"), .k = whole(json, "k")};
  problem.batch = whole(json, "batch");
  problem.dtype = parse_dtype(json.at("dtype").get<std::string>());
  problem.layout = parse_layout(json.at("layout").get<std::string>());
  if (json.contains("b_dtype")) problem.b_dtype = parse_dtype(json.at("b_dtype").get<std::string>());
  if (json.contains("out_dtype")) problem.out_dtype = parse_dtype(json.at("out_dtype").get<std::string>());
  problem.bias = json.value("bias", false);
  problem.addend = json.value("addend", false);
  problem.activation = parse_activation(json.value("activation", "none"));
  problem.parts = json.value("parts", problem.parts);
  problem.scaling = parse_scaling(json.value("scaling", "tensor"));
  problem.fast_accumulation = json.value("fast_accumulation", false);
  problem.norm = json.value("norm", false);
  problem.constant_b = json.value("constant_b", false);
  if (json.contains("experts")) problem.experts = whole(json, "experts");
  problem.grouped_k = json.value("grouped_k", false);
  problem.packing.format = parse_packed_format(json.value("packing", "none"));
  if (json.contains("group")) problem.packing.group = whole(json, "group");
  problem.packing.scale_dtype = parse_dtype(json.value("scale_dtype", "bf16"));
  for (const auto& [operand, member] : kOperands) {
    const std::string row = std::string("ld") + operand;
    const std::string batch = std::string("batch_stride_") + operand;
    if (json.contains(row)) (problem.*member).row = whole(json, row);
    if (json.contains(batch)) (problem.*member).batch = whole(json, batch);
  }
  validate(problem);
  return problem;
}

}  // namespace warpwright
