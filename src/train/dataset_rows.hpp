#pragma once

#include <vector>

#include "longhaul/data/dataset.hpp"
#include "longhaul/train/trainer.hpp"

#include "train/reference_scores.hpp"

// From a prepared dataset to what the trainer and the planner take.
namespace longhaul::train {

// `dataset` must outlive the result. `reference` may be null.
StepRows rows_of(const data::Dataset& dataset, const std::vector<int64_t>& rows, const ReferenceScores* reference);

std::vector<int64_t> all_rows(const data::Dataset& dataset);

// These set the workload's sizes to what is computed of the rows, in either order.
void measure_training(Workload& work, const data::Dataset& dataset);
void measure_validation(Workload& work, const data::Dataset& dataset);

}  // namespace longhaul::train
