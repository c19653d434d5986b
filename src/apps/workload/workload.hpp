// From what users have (sizes, a model, a table, a log or a trace) to the products that it runs.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "warpwright/problem.hpp"

namespace warpwright {

// For 8-bit products whose source does not say: the finest scales that every 8-bit type has on both backends.
constexpr Scaling kUsualScaling = Scaling::row;

struct ShapeOptions {
  std::vector<std::int64_t> tokens{1, 16, 512, 4096};  // a model's products are listed for each
  std::int64_t tp = 1;                                 // a model's products are those of one of tp ranks
  std::optional<DType> dtype;                          // replaces the source's own input type
  bool training = false;                               // adds the two gradients of each forward product
  std::optional<Scaling> scaling;                      // replaces that of the 8-bit products
  std::int64_t ep = 1;                                 // a rank holds one in ep of a model's experts
  bool batch_invariant = false;                        // a model's calls are those made under that option
  std::vector<std::int64_t> vllm_tokens;               // a model's calls in vLLM are listed for each
};

// A product as an accelerated model, `grouped_linear` or the plug-in for vLLM asks for it.
struct AcceleratedCall {
  std::string name;
  GemmProblem problem;
  bool is_final = false;  // its types heed the options already, and do not follow those of its item
};

struct WorkItem {
  std::string name;        // may be a user's text, or empty
  GemmProblem problem;     // valid and canonical
  std::int64_t count = 1;  // runs in one pass of a model, or times met in a file
  // The same work and its gradients as they are called, where no item has that form.
  std::vector<AcceleratedCall> accelerated;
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
  bool uncertain = false;  // those two may be off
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
