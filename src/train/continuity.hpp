#pragma once

#include <map>
#include <optional>
#include <string>

#include "longhaul/checkpoint/checkpoint.hpp"
#include "longhaul/plan/timeline.hpp"
#include "longhaul/plan/workload.hpp"
#include "longhaul/rundir/begun_model.hpp"
#include "longhaul/rundir/run_directory.hpp"

// What must stay the same for a launch to be a part of the run before it.
namespace longhaul::train {

// Among the keys that define a run: the snapshot of ref_model in the Hugging Face cache.
constexpr const char* kReferenceRevisionKey = "ref_model_revision";

// Collective: rank 0 reads it for all.
rundir::BegunModel share_begun_model(const RunConfig& config, const cluster::Communicator& ranks);

// Collective. Gives `run` the values that the run in `directory` began with, if this launch continues one.
void adopt_begun_values(RunConfig& run, const rundir::RunDirectory& directory, const cluster::Communicator& ranks);

// The global batch that the run's first launch fixed from the per-device keys, if they still ask for the same.
std::optional<int64_t> fixed_global_batch(const checkpoint::Manifest& stored, const RunConfig& run);

std::map<std::string, std::string> run_definition(const Workload& work, const Timeline& timeline,
                                                  const std::string& model_fingerprint);

// Sets the tensors that train, those that don't, and the adapter's config.
void describe_tuning(const Workload& work, checkpoint::Manifest& manifest);

// Refuses `present` unless it continues `stored`. A run may grow longer.
void check_continues(const checkpoint::Manifest& stored, const checkpoint::Manifest& present, const RunConfig& run);

constexpr const char* kTowerKey = "tower";  // among the defining keys: its fingerprint, which counts as the model's

// No file has a random tower for the export to copy, so where pictures may pass through it, it joins the frozen
// weights.
void hold_random_tower(Workload& work, const checkpoint::Checkpoint* resumed);

}  // namespace longhaul::train
