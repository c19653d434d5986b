#include "ops/gemm/sample_data.hpp"

#include <algorithm>
#include <limits>
#include <numeric>
#include <random>

#include "ops/gemm/problem.hpp"

namespace warpwright::gemm {

ScaleLayout with_odd_strides(ScaleLayout layout) {
  layout.k_stride = 2;
  layout.row_stride = 2 * layout.blocks + 1;
  layout.batch_stride = layout.rows * layout.row_stride + 3;
  return layout;
}

std::vector<float> sample_scales(const ScaleLayout& layout, double mean, std::uint64_t seed) {
  std::vector<float> scales(layout.extent(), std::numeric_limits<float>::quiet_NaN());
  std::mt19937_64 random(seed);
  std::uniform_real_distribution<double> spread(mean / 2, mean * 3 / 2);
  for (std::int64_t matrix = 0; matrix < layout.batch; ++matrix) {
    for (std::int64_t row = 0; row < layout.rows; ++row) {
      for (std::int64_t block = 0; block < layout.blocks; ++block) {
        scales[matrix * layout.batch_stride + row * layout.row_stride + block * layout.k_stride] =
            static_cast<float>(spread(random));
      }
    }
  }
  return scales;
}

std::vector<std::int32_t> sample_ends(const GemmProblem& problem, std::uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<double> popularity(expert_count(problem));
  std::ranges::generate(popularity, [&] { return std::uniform_real_distribution<double>(0, 2)(random); });
  std::discrete_distribution<std::size_t> choice(popularity.begin(), popularity.end());
  std::vector<std::int32_t> ends(popularity.size());
  for (std::int64_t row = 0; row < storage_a(problem).rows; ++row) ++ends[choice(random)];
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  return ends;
}

}  // namespace warpwright::gemm
