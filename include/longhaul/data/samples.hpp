#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "longhaul/data/dataset.hpp"
#include "longhaul/data/sample.hpp"
#include "longhaul/data/sources.hpp"
#include "longhaul/data/tally.hpp"
#include "longhaul/plan/lengths.hpp"

namespace longhaul::data {

struct SampleReport {
  Tally tally;
  std::vector<int32_t> stop_tokens;
  std::string chat_template;            // empty if no chat was kept
  Loss worst_loss;                      // of the entry of the key that lost the greatest share
  std::string picture_list;             // of the files that were looked for, by which the cache notices a change
  std::vector<int64_t> source_samples;  // how many each entry of the key gave
};

// Gets each kept sample with its file and line, and returns whether it wants more.
using SampleSink = std::function<bool(Sample&& sample, const std::string& place)>;

bool has_validation(const RunConfig& config);

// Where a split's records come from: `dataset`, or for validation `val_dataset` if that is set.
std::vector<DataSource> sources_of(const RunConfig& config, Split split);

// Refuses a loss above max_dropped_share, unless the run has begun.
void check_loss(const Loss& loss, const RunConfig& config, Split split = Split::training);

// Refuses, before any long work, data keys that do not go together and files that cannot be read.
void check_data_keys(const RunConfig& config, const ModelFacts& model, Split split = Split::training);

// Encodes the split on `threads` threads. The sink runs on the caller's, in file order; nothing that it or the
// report sees depends on their number. Refuses a dataset that has no target.
SampleReport for_each_sample(const RunConfig& config, const ModelFacts& model, int threads, const SampleSink& sink,
                             Split split = Split::training);

}  // namespace longhaul::data
