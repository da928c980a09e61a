#include "train/dataset_rows.hpp"

#include <algorithm>
#include <numeric>

#include "longhaul/plan/pair_work.hpp"

namespace longhaul::train {
namespace {

RowLengths lengths_of(const Workload& work, const data::Dataset& dataset, Sides sides) {
  return measure_rows(dataset.rows(), [&](int64_t row) { return computed_size(work, dataset.size_of(row), sides); });
}

}  // namespace

StepRows rows_of(const data::Dataset& dataset, const std::vector<int64_t>& rows, const ReferenceScores* reference) {
  StepRows step{.read = [&dataset, rows](int64_t index) { return dataset.read(rows[index]); }};
  for (const int64_t row : rows) step.sizes.push_back(dataset.size_of(row));
  if (reference != nullptr) step.reference = reference->of(rows);
  return step;
}

std::vector<int64_t> all_rows(const data::Dataset& dataset) {
  std::vector<int64_t> rows(dataset.rows());
  std::iota(rows.begin(), rows.end(), 0);
  return rows;
}

void measure_training(Workload& work, const data::Dataset& dataset) {
  const Sides trained = work.evaluates_only ? Sides::both : trained_sides(work.run);
  work.rows = lengths_of(work, dataset, trained);
  if (trained != Sides::both) measure_validation(work, dataset);  // the other sides also run, but only forward
}

void measure_validation(Workload& work, const data::Dataset& dataset) {
  const RowLengths lengths = lengths_of(work, dataset, Sides::both);
  work.longest_validation_row = std::max(work.longest_validation_row, lengths.longest);
  work.most_validation_patches = std::max(work.most_validation_patches, lengths.most_patches);
}

}  // namespace longhaul::train
