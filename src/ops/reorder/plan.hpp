// Puts the columns of activations in the order of a weight whose groups were scattered along K.
#pragma once

#include <cstdint>
#include <memory>

#include "warpwright/plan.hpp"

namespace warpwright::reorder {

struct Problem {
  std::int64_t rows = 0;
  std::int64_t width = 0;  // a multiple of 8

  bool operator==(const Problem&) const = default;
};

// y = x[:, order]. The matrices are packed, have 16-bit elements and do not overlap. All start on 16 bytes.
struct Arguments {
  const void* x = nullptr;
  const std::int32_t* order = nullptr;  // from 0 to width - 1, and settled as `GemmProblem::constant_b` says
  void* y = nullptr;
};

class Plan {
 public:
  explicit Plan(const Problem& problem, const PlanOptions& options = {});

  void launch(const Arguments& arguments, Stream stream) const;

  struct State;

 private:
  std::shared_ptr<const State> state_;
};

// In host memory.
inline void compute_reference(const Problem& problem, const Arguments& arguments) {
  const auto* x = static_cast<const std::uint16_t*>(arguments.x);
  auto* y = static_cast<std::uint16_t*>(arguments.y);
  for (std::int64_t first = 0; first < problem.rows * problem.width; first += problem.width) {
    for (std::int64_t column = 0; column < problem.width; ++column)
      y[first + column] = x[first + arguments.order[column]];
  }
}

}  // namespace warpwright::reorder
