// From what users have (sizes, a model, a table, a log or a trace) to the products that it runs.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "warpwright/problem.hpp"

namespace warpwright {

struct ShapeOptions {
  std::vector<std::int64_t> tokens{1, 16, 512, 4096};  // a model's products are listed for each
  std::int64_t tp = 1;                                 // a model's products are those of one of tp ranks
  std::optional<DType> dtype;                          // replaces the source's own input type
  bool training = false;                               // adds the two gradients of each forward product
};

// What shares a scale in an 8-bit product: a tensor, a row, or 128x128 weights and 1x128 activations.
enum class ScaleKind : std::uint8_t { unstated, tensor, row, block };
std::string_view name(ScaleKind scales);

// The routed experts behind a product. Its problem stands in for them with an even load: one matrix of the
// batch for each expert in use.
struct ExpertRows {
  std::int64_t experts = 0;  // in the layer
  std::int64_t rows = 0;     // over all of them: tokens times experts per token

  bool operator==(const ExpertRows&) const = default;
};

struct WorkItem {
  std::string name;        // may be a user's text, or empty
  GemmProblem problem;     // valid and canonical
  std::int64_t count = 1;  // runs in one pass of a model, or times met in a file
  // The same work as `warpwright.accelerate` asks for it, where that differs: weights in parts, and swiglu.
  std::optional<GemmProblem> accelerated;
  ScaleKind scales = ScaleKind::unstated;
  std::optional<ExpertRows> experts;
};

// Products that were understood but cannot run here, merged by reason.
struct Skipped {
  std::string source;
  std::int64_t line = 0;  // of the first; 0 where the source has no lines
  std::string what;
  std::string reason;
  std::int64_t count = 1;
};

struct SourceInfo {
  std::string source;                      // as given
  std::string kind;                        // such as "model" or "cuBLASLt log"
  std::optional<std::int64_t> parameters;  // these two for a model
  std::optional<std::int64_t> active_parameters;
};

struct Workload {
  std::vector<WorkItem> items;  // in order of first appearance, duplicates merged
  std::vector<Skipped> skipped;
  std::vector<SourceInfo> sources;
  std::vector<std::string> warnings;  // what was assumed or not understood; the caller shows them
};

// Throws std::invalid_argument, naming the source, the line and the cause, for one that is unreadable,
// ambiguous or of no known kind. `items` is empty if every product was skipped, or (with a warning) if there
// was none.
Workload load_workload(const std::vector<std::string>& sources, const ShapeOptions& options);

}  // namespace warpwright
