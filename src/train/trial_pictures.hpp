#pragma once

#include "longhaul/arch/model_spec.hpp"
#include "longhaul/plan/picture.hpp"
#include "longhaul/plan/row.hpp"

// The pictures in the trials of a model with a tower.
namespace longhaul::train {

// Of various shapes and counts of tiles. Some rows get none, nor does any row of step 1.
void add_trial_pictures(const TowerSpec& tower, int64_t row_index, int64_t step, Row& row);

// Noise, by each picture's stamp.
PatchSource trial_patches(const ModelSpec& model);

}  // namespace longhaul::train
