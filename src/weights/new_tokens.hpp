#pragma once

#include "longhaul/weights/initial.hpp"

// What new_special_tokens does to a model's embedding and head.
namespace longhaul::weights {

// The model with its tables as short as its files have them.
ModelSpec before_growing(ModelSpec model);

// `stored` has the shorter tables. Each row that they gain is the mean of those that they have, which is where
// transformers' resize_token_embeddings centres its draws.
Source with_grown_tables(Source stored, const ModelSpec& model);

}  // namespace longhaul::weights
