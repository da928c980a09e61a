#pragma once

#include <map>
#include <optional>
#include <string>

#include "longhaul/plan/memory.hpp"
#include "longhaul/plan/timeline.hpp"
#include "longhaul/store/begun_model.hpp"
#include "longhaul/store/checkpoint.hpp"
#include "longhaul/store/run_directory.hpp"

// What must stay the same for a launch to be a part of the run before it.
namespace longhaul::train {

// Collective: rank 0 reads it for all.
store::BegunModel share_begun_model(const RunConfig& config, const cluster::Communicator& ranks);

// Collective. Gives `run` the values that the run in `directory` began with, if this launch continues one.
void adopt_begun_values(RunConfig& run, const store::RunDirectory& directory, const cluster::Communicator& ranks);

// The global batch that the run's first launch fixed from the per-device keys, if they still ask for the same.
std::optional<int64_t> fixed_global_batch(const store::Manifest& stored, const RunConfig& run);

std::map<std::string, std::string> run_definition(const Workload& work, const Timeline& timeline,
                                                  const std::string& model_fingerprint);

// Sets the tensors that train, those that don't, and the adapter's config.
void describe_tuning(const Workload& work, store::Manifest& manifest);

// Refuses `present` unless it continues `stored`. A run may grow longer.
void check_continues(const store::Manifest& stored, const store::Manifest& present, const RunConfig& run);

}  // namespace longhaul::train
