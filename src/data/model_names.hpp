#pragma once

#include "longhaul/base/hash.hpp"
#include "longhaul/config/run_config.hpp"
#include "longhaul/data/record_reader.hpp"

// The keys model_name and model_author.
namespace longhaul::data {

inline bool has_model_names(const RunConfig& config) {
  return !config.model_name.empty() || !config.model_author.empty();
}

// The record with {{NAME}} and {{AUTHOR}} replaced in all its texts. One that cannot be read stays as it is, for the
// parser to report.
RawRecord with_model_names(RawRecord raw, const RunConfig& config);

// Adds nothing where neither key is set.
void hash_model_names(const RunConfig& config, Hasher& hasher);

}  // namespace longhaul::data
