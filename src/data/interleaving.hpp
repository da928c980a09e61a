#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "longhaul/base/hash.hpp"
#include "longhaul/config/run_config.hpp"

// The keys interleave_prob and stopping_strategy. Record k of a dataset, from 0, is due at the time k / its share, so
// any stretch of the mix has the shares to within a record. Runs resume on the results, which must never change.
namespace longhaul::data {

inline bool interleaves(const RunConfig& config) { return config.interleave_prob.size() > 1; }
inline bool exhausts_all(const RunConfig& config) { return config.stopping_strategy == "all_exhausted"; }

// How many records an epoch takes of datasets that have `sizes`, each above 0. Refuses an epoch that is nearly all
// repeats.
std::vector<int64_t> interleaved_counts(const std::vector<int64_t>& sizes, const RunConfig& config);

// The order in which items that lie dataset by dataset, `counts` of each, are spread evenly among each other.
std::vector<int64_t> interleaved_order(const std::vector<int64_t>& counts);

[[noreturn]] void refuse_to_interleave_empty(const std::string& dataset);

// Adds nothing where datasets are not interleaved.
void hash_interleaving(const RunConfig& config, Hasher& hasher);

}  // namespace longhaul::data
