#pragma once

#include "longhaul/arch/model_spec.hpp"

#include "weights/stored_model.hpp"

namespace longhaul::weights {

// ModelSpec::formats, corrected by the files; `stored` is null for weights that are in no such files.
WeightFormats held_formats(const ModelSpec& model, const StoredModel* stored);

}  // namespace longhaul::weights
