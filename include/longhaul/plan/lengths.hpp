#pragma once

#include <cstdint>
#include <span>

#include "longhaul/config/run_config.hpp"

// How long rows are, and how the defaults give a small dataset enough steps. Nothing here depends on the ranks.
namespace longhaul {

// The tokens of a row that is packed by default and not lowered. `max_length` is the key, resolved.
int64_t full_row_length(const RunConfig& run, int64_t max_length);

// packing_length, or where that is still `auto`, the above.
int64_t packing_length_of(const RunConfig& run, int64_t max_length);

// The most tokens that a row may have before the data is known. A pair has two sequences of up to `max_length`.
int64_t longest_possible_row(const RunConfig& run, int64_t max_length, int64_t packing_length);

// Whether the rows are cut from the samples end to end, so that samples may be longer than max_length.
bool concatenates(const RunConfig& run);

bool lowers_packing_length(const RunConfig& run);

// The longest packing length up to `longest` at which samples of these lengths make enough steps of `batch` rows.
int64_t lowered_packing_length(std::span<const int64_t> lengths, int64_t longest, int64_t batch);

// What is known of an epoch once the training data is packed.
struct PackedSize {
  int64_t samples = 0, rows = 0, packing_length = 0;
};

// Writes into `run` what the data decided: packing_length, and the default batch of concatenated text.
void settle_lengths(RunConfig& run, const PackedSize& packed);

}  // namespace longhaul
