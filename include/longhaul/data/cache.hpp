#pragma once

#include "longhaul/base/hash.hpp"
#include "longhaul/data/dataset.hpp"
#include "longhaul/data/row_file.hpp"

namespace longhaul::data {

// Raise it with any change to reading, tokenizing, rendering or packing that gives the same inputs other rows.
constexpr int kRecipeVersion = 5;

// Adds the content of all that the tokenizer and the chat template may be read from.
void hash_tokenizer_and_template(const RunConfig& config, const ModelFacts& model, Hasher& hasher);

// A split's rows from the cache, tokenized and packed into it first unless a sound file is there. Logs a summary.
// One process's work: it does not communicate. Refuses a loss above max_dropped_share.
RowFile prepare_rows(const RunConfig& config, const ModelFacts& model, int threads, Split split = Split::training);

// Lets the cache prune rows that the run in output_dir has claimed; see ModelFacts::claimant. It never fails.
enum class Claims { of_earlier_launches, all };
void release_claims(const RunConfig& config, Claims which);

}  // namespace longhaul::data
