#include "workload/workload.hpp"

#include <sstream>

#include "workload/collector.hpp"
#include "workload/models/products.hpp"

namespace warpwright {

Workload load_workload(const std::vector<std::string>& sources, const ShapeOptions& options) {
  Collector collector(options);
  for (const std::string& source : sources) {
    collector.begin(source);
    std::istringstream text(source);
    GemmProblem problem;
    char first = 0;
    char second = 0;
    if (text >> problem.m >> first >> problem.n >> second >> problem.k && first == 'x' && second == 'x') {
      collector.source().kind = "sizes";
      collector.add_with_gradients({.problem = problem});
    } else {
      collect_model(load_model(source), collector);
    }
  }
  return std::move(collector).finish();
}

}  // namespace warpwright
