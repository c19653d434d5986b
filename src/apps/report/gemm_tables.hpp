// A run's products, as tables.
#pragma once

#include <string>
#include <vector>

#include "apps/present/table.hpp"
#include "apps/report/ranking.hpp"

namespace warpwright {

// A schedule, or one variant of it.
struct Column {
  std::string schedule;
  std::string variant;  // empty: the best of all its variants

  [[nodiscard]] std::string title() const;
  bool operator==(const Column&) const = default;
};

// A column's best row on one shape, against the baseline of the comparison that it ran in.
struct Entry {
  const Row* row;
  Margin margin;
};

std::vector<Column> schedule_columns(const std::vector<ShapeResults>& shapes);
std::optional<Entry> entry_of(const ShapeResults& shape, const Column& column);

// "tiled, group_m 8".
std::string title_of(const Row& row);

Table speedup_table(const std::vector<ShapeResults>& shapes);
Table summary_table(const std::vector<ShapeResults>& shapes);  // each schedule and variant over all shapes
Table rate_table(const std::vector<ShapeResults>& shapes);     // TFLOP/s by shape and schedule
Table variant_table(const std::vector<ShapeResults>& shapes, const std::string& schedule);
Table stability_table(const std::vector<ShapeResults>& shapes);
Table energy_table(const std::vector<ShapeResults>& shapes);  // no rows if nothing ran alone for long
Table profile_table(const std::vector<Profile>& profiles);
Table candidate_table(const std::vector<ShapeResults>& shapes);
Table gemm_rows_table(const std::vector<GemmComparison>& comparisons);  // as recorded, for CSV

}  // namespace warpwright
