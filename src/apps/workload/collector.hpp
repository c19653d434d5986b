// Where the readers put what they find. It applies the options, and merges duplicates as they arrive.
#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>

#include "apps/workload/workload.hpp"

namespace warpwright {

std::size_t hash_of(const GemmProblem& problem);

// The gradients of a forward (`nt`) product with respect to its input and to its weight.
GemmProblem input_gradient(const GemmProblem& forward);
// An even batch, which cuBLASLt takes too, stands in for experts:
// as many as keep the rows' total nearest.
GemmProblem weight_gradient(GemmProblem forward);

class Collector {
 public:
  static constexpr std::size_t kMaxProducts = 1'000'000;  // distinct ones, the skipped among them

  explicit Collector(ShapeOptions options);

  [[nodiscard]] const ShapeOptions& options() const { return options_; }

  // What is added from now on comes from `source`.
  void begin(const std::string& source);
  SourceInfo& source() { return workload_.sources.back(); }
  // True once a product has been added or skipped since begin().
  [[nodiscard]] bool found_any() const { return found_any_; }

  [[nodiscard]] bool warned() const { return workload_.warnings.size() > earlier_warnings_; }

  // A product that was recorded as it ran: it keeps its layout, and `training` adds nothing.
  // One that is empty, or that no kernel here could take, is skipped with the reason.
  void add(WorkItem item, std::int64_t line = 0);
  // As add(), and with `training` a forward product brings its two gradients, in `gradient_type` if 8-bit.
  void add_with_gradients(const WorkItem& item, std::int64_t line = 0, DType gradient_type = DType::bf16);
  void skip(std::int64_t line, std::string what, std::string reason, std::int64_t count = 1);
  // Only the first few of a source are kept.
  void warn(const std::string& message);

  Workload finish() &&;

 private:
  void merge(WorkItem item, std::int64_t line);
  WorkItem* find(const GemmProblem& problem);
  void check_size() const;

  ShapeOptions options_;
  Workload workload_;
  bool found_any_ = false;
  std::size_t earlier_warnings_ = 0;
  std::unordered_multimap<std::size_t, std::size_t> item_index_;  // by a hash of the problem
  std::unordered_map<std::string, std::size_t> skipped_index_;
};

}  // namespace warpwright
