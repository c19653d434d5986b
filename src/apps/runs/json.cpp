#include "apps/runs/json.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <concepts>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <type_traits>

#include "ops/gemm/problem_json.hpp"

namespace warpwright {
namespace {

constexpr std::string_view kInfoFormat = "warpwright-run";
constexpr std::string_view kResultsFormat = "warpwright-results";
constexpr int kDeepest = 32;  // the format itself nests seven deep

constexpr std::array<std::string_view, 3> names_of(Check /*tag*/) { return {"passed", "failed", "skipped"}; }
constexpr std::array<std::string_view, 4> names_of(Role /*tag*/) {
  return {"baseline", "vendor", "ours", "peer"};
}

template <class T, class Record>
concept Is = std::same_as<std::remove_const_t<T>, Record>;

// Each record's members, listed once for both reading and writing.
void members(Is<Machine> auto& r, auto&& visit) {
  visit("card", r.card);
  visit("sms", r.sms);
  visit("max_sm_mhz", r.max_sm_mhz);
  visit("memory_mhz", r.memory_mhz);
  visit("power_limit_w", r.power_limit_w);
  visit("versions", r.versions);
}

void members(Is<RunInfo> auto& r, auto&& visit) {
  visit("id", r.id);
  visit("suite", r.suite);
  visit("started", r.started);
  visit("command", r.command);
  visit("commit", r.commit);
  visit("timer", r.timer);
  visit("method", r.method);
  visit("machine", r.machine);
  visit("planned", r.planned);
  visit("complete", r.complete);
}

void members(Is<Row> auto& r, auto&& visit) {
  visit("role", r.role);
  visit("schedule", r.source);
  visit("variant", r.variant);
  visit("kernel", r.kernel);
  visit("check", r.check);
  visit("reason", r.reason);
  visit("p50_us", r.p50_us);
  visit("spread", r.spread);
  visit("tflops", r.tflops);
  visit("speedup", r.speedup);
  visit("samples", r.samples);
  visit("throttled_samples", r.throttled_samples);
  visit("repeats_us", r.repeats_us);
  visit("sustained_us", r.sustained_us);
  visit("joules", r.joules);
}

void members(Is<ClockSample> auto& r, auto&& visit) {
  visit("sm_mhz", r.sm_mhz);
  visit("power_w", r.power_w);
  visit("throttle", r.throttle);
}

void members(Is<GemmComparison> auto& r, auto&& visit) {
  visit("problem", r.problem);
  visit("label", r.label);
  visit("method", r.method);
  visit("rows", r.rows);
  visit("clocks", r.clocks);
}

void members(Is<Profile> auto& r, auto&& visit) {
  visit("problem", r.problem);
  visit("schedule", r.schedule);
  visit("kernel", r.kernel);
  visit("tensor_percent", r.tensor_percent);
  visit("dram_percent", r.dram_percent);
  visit("l2_percent", r.l2_percent);
  visit("occupancy_percent", r.occupancy_percent);
  visit("stall_percent", r.stall_percent);
}

// A row outside a comparison.
struct LoneRow : Row {};

void members(Is<LoneRow> auto& r, auto&& visit) {
  visit("operation", r.operation);
  visit("problem", r.problem);
  visit("source", r.source);
  visit("variant", r.variant);
  visit("kernel", r.kernel);
  visit("check", r.check);
  visit("reason", r.reason);
  visit("p50_us", r.p50_us);
  visit("spread", r.spread);
  visit("floor_us", r.floor_us);
  visit("extras", r.extras);
}

// Two suites have lists of their own, where a row's problem and extras lie among its other members. These are
// their problems' members, with the defaults.
const Json& flat_lists() {
  static const Json lists = Json::parse(R"({
    "mhc": {"tokens": 0, "hidden": 0, "streams": 4, "dtype": "bf16", "operation": "", "direction": ""},
    "fp8": {"tokens": 0, "n": 0, "k": 0, "form": "bf16"}})");
  return lists;
}

void members(Is<Results> auto& r, auto&& visit) {
  visit("races", r.gemm);
  visit("profiles", r.profiles);
  visit("omitted", r.omitted);
  visit("versions", r.versions);
}

template <class T>
concept Scalar = std::is_arithmetic_v<T> || std::same_as<T, std::string> || std::same_as<T, Json>;
template <class T>
concept Map = requires { typename T::mapped_type; };
template <class T>
concept List = std::same_as<T, std::vector<typename T::value_type>>;

template <class T>
Json write(const T& value) {
  if constexpr (Scalar<T> || Map<T>) {
    return value;
  } else if constexpr (std::is_enum_v<T>) {
    return name(value);
  } else if constexpr (std::same_as<T, GemmProblem>) {
    return problem_to_json(value);
  } else if constexpr (std::same_as<T, std::optional<double>>) {
    return value ? Json(*value) : Json();
  } else if constexpr (List<T>) {
    Json list = Json::array();
    for (const auto& item : value) list.push_back(write(item));
    return list;
  } else {
    Json object = Json::object();
    members(value, [&](const char* key, const auto& member) {
      Json json = write(member);
      const bool is_blank = json.is_string() ? json.get<std::string>().empty() : json.empty();
      if (!is_blank) object[key] = std::move(json);
    });
    return object;
  }
}

template <class T>
void read(const Json& json, T& value);

template <class T>
void read_member(const Json& object, const std::string& key, T& member) {
  try {
    if (object.contains(key) && !object.at(key).is_null()) {
      read(object.at(key), member);
    } else if (std::is_enum_v<T> || std::same_as<T, GemmProblem>) {
      throw std::invalid_argument("missing");  // a row must not pass its check by default
    }
  } catch (const std::exception& error) {
    throw std::invalid_argument(fmt::format("{}: {}", key, error.what()));
  }
}

template <class T>
void read(const Json& json, T& value) {
  if constexpr (Scalar<T> || Map<T>) {
    value = json.get<T>();
  } else if constexpr (std::is_enum_v<T>) {
    const auto names = names_of(value);
    const auto found = std::ranges::find(names, json.get<std::string>());
    if (found == names.end()) throw std::invalid_argument("unknown value " + json.dump());
    value = static_cast<T>(found - names.begin());
  } else if constexpr (std::same_as<T, GemmProblem>) {
    value = problem_from_json(json);
  } else if constexpr (std::same_as<T, std::optional<double>>) {
    value = json.get<double>();
  } else if constexpr (List<T>) {
    if (!json.is_array()) throw std::invalid_argument("must be a list");
    for (const Json& item : json) read(item, value.emplace_back());
  } else {
    if (!json.is_object()) throw std::invalid_argument("must be an object");
    members(value, [&](const char* key, auto& member) { read_member(json, key, member); });
  }
}

Json flat_problem(const Json& stored, const std::string& operation) {
  Json problem = flat_lists().at(operation);
  for (auto& [key, value] : problem.get_ref<Json::object_t&>()) {
    if (value.is_string()) {
      read_member(stored, key, value.get_ref<std::string&>());
    } else {
      auto size = value.get<std::int64_t>();
      read_member(stored, key, size);
      value = size;
    }
  }
  return problem;
}

void read_rows(const Json& file, const std::string& list, std::vector<Row>& rows) {
  std::vector<LoneRow> found;
  read_member(file, list, found);
  for (std::size_t i = 0; i < found.size(); ++i) {
    Row& row = rows.emplace_back(std::move(found[i]));
    const Json& stored = file.at(list).at(i);
    if (list != "rows") row.operation = list;
    try {
      if (row.operation.empty()) throw std::invalid_argument("operation: missing");
      if (list == "rows" && list_of(row) == "rows") continue;
      row.problem = flat_problem(list == "rows" ? row.problem : stored, row.operation);
      for (const char* key : {"quantizing_p50_us", "quantizing_spread", "error"}) {
        if (!stored.value(key, Json()).is_null()) read_member(stored, key, row.extras[key]);
      }
    } catch (const std::invalid_argument& error) {
      throw std::invalid_argument(fmt::format("{}: {}", list, error.what()));
    }
  }
}

template <class Record>
std::string file_text(std::string_view format, const Record& record) {
  Json json{{"format", format}, {"version", kRunFormatVersion}};
  json.update(write(record));
  if constexpr (std::same_as<Record, Results>) {
    for (const Row& row : record.rows) json[list_of(row)].push_back(row_to_json(row));
  }
  return json.dump(1, ' ', false, Json::error_handler_t::replace) + '\n';
}

template <class Record>
Record parse_file(std::string_view format, std::string_view text) {
  const auto limit_depth = [](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
    if (depth > kDeepest) throw std::invalid_argument(fmt::format("nested more than {} deep", kDeepest));
    return true;
  };
  try {
    const Json json = Json::parse(text, limit_depth);
    if (!json.is_object() || json.value("format", "") != format) {
      throw std::invalid_argument(fmt::format(R"(its "format" is not "{}")", format));
    }
    if (const int version = json.at("version").get<int>(); version > kRunFormatVersion) {
      throw std::invalid_argument(
          fmt::format("it has format version {}, and this release reads up to {}: upgrade warpwright",
                      version, kRunFormatVersion));
    }
    Record record;
    read(json, record);
    if constexpr (std::same_as<Record, Results>) {
      for (const char* list : kRowLists) read_rows(json, list, record.rows);
    }
    return record;
  } catch (const Json::exception& error) {
    throw std::invalid_argument(error.what());
  }
}

}  // namespace

std::string_view name(Check check) { return names_of(check).at(static_cast<std::size_t>(check)); }
std::string_view name(Role role) { return names_of(role).at(static_cast<std::size_t>(role)); }

std::string list_of(const Row& row) {
  return row.problem.is_object() && flat_lists().contains(row.operation) ? row.operation : "rows";
}

Json row_to_json(const Row& row) {
  Json json = write(LoneRow{row});
  if (list_of(row) == "rows") return json;
  for (const char* key : {"operation", "problem", "extras"}) json.erase(key);
  Json flat = row.problem;
  flat.update(json);
  flat.update(Json(row.extras));
  return flat;
}

Json profile_to_json(const Profile& profile) { return write(profile); }

std::string to_json_text(const RunInfo& info) { return file_text(kInfoFormat, info); }
std::string to_json_text(const Results& results) { return file_text(kResultsFormat, results); }

RunInfo parse_run_info(std::string_view text) { return parse_file<RunInfo>(kInfoFormat, text); }
Results parse_results(std::string_view text) { return parse_file<Results>(kResultsFormat, text); }

}  // namespace warpwright
