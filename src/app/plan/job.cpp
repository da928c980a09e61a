#include "app/plan/job.hpp"

#include <algorithm>

#include "longhaul/app/model_facts.hpp"
#include "longhaul/arch/tuning.hpp"
#include "longhaul/arch/weight_formats.hpp"
#include "longhaul/base/log.hpp"
#include "longhaul/checkpoint/room.hpp"
#include "longhaul/cluster/agree.hpp"
#include "longhaul/config/objective.hpp"
#include "longhaul/plan/timeline.hpp"
#include "longhaul/rundir/begun.hpp"

#include "config/ms_swift.hpp"
#include "train/continuity.hpp"
#include "train/dataset_rows.hpp"
#include "train/inputs.hpp"
#include "train/reference_model.hpp"
#include "train/validation.hpp"

namespace longhaul::app {

namespace fs = std::filesystem;

namespace {

// The files may differ from what config.json says of them. Job::check_weights tells if they cannot be read.
void take_stored_formats(const fs::path& directory, Workload& work) {
  if (work.model.formats.empty()) return;
  try {
    work.model.formats = weights::open_initial_weights(directory, work.model, work.run).formats;
  } catch (const InputError&) {
    return;
  }
}

}  // namespace

Job::Job(const CommandLine& line) : work{.run = load_resolved_config(line)} {
  RunConfig& run = work.run;
  if (run.streaming) check_stream_length(run);
  const rundir::BegunModel begun = rundir::begun_model(run);
  directory = train::model_directory(run.model, begun);
  std::optional<train::Teacher> teacher = train::Teacher::find(run, begun);
  RunConfig lenient = as_if_begun(run);
  run.max_length = train::longest_sample(run, weights::load_model(directory, lenient), teacher);
  past = rundir::read_past(run);
  run = rundir::as_continued(run);
  work.model = weights::load_model(directory, run);
  if (teacher) {
    teacher->match(work.model, directory);
    work.frozen = teacher->beside(work.model);
  }
  if (run.streaming && needs_reference(run)) work.frozen = train::reference_spec(work);
  check_quantized_training(run);
  ms_swift::check_tuner_is_meant(run);
  check_tuning(work.tuning(), work.model);
  take_stored_formats(directory, work);
  const int64_t longest = max_length_of(run, work.model);
  work.rows = full_rows(longest_possible_row(run, run.streaming ? longest : full_row_length(run, longest),
                                             packing_length_of(run, longest)));
}

void Job::measure_data(const cluster::Cluster& cluster) {
  RunConfig& run = work.run;
  if (run.dataset.empty()) return;
  const data::ModelFacts facts = data::facts_of(work.model, directory, max_length_of(run, work.model));
  const char* missing = "the data";
  try {
    if (!run.streaming) {
      const auto dataset = data::load_dataset(run, facts, cluster);
      settle_lengths(run, dataset->size());
      rows = dataset->rows();
      train::measure_training(work, *dataset);
    }
    missing = "validation data";
    const train::Validation validation(run, facts, cluster);
    if (validation.dataset() != nullptr) train::measure_validation(work, *validation.dataset());
  } catch (const cluster::Agreed& failure) {
    log::warn("planning without ", missing, ": ", failure.what());
  }
}

double Job::check_weights() const {
  const auto is_weights = [](const fs::path& file) { return file.extension() == ".safetensors"; };
  checkpoint::Manifest manifest{.source = {.directory = directory, .dtype = "bfloat16"}};
  train::describe_tuning(work, manifest);
  try {
    if (work.run.model_init == "random" || std::ranges::any_of(fs::directory_iterator(directory), is_weights)) {
      const weights::InitialWeights initial = weights::open_initial_weights(directory, work.model, work.run);
      manifest.defining_keys["model"] = initial.fingerprint;
      manifest.source.dtype = initial.dtype;
      manifest.source.float32_tensors = initial.float32_tensors;
      manifest.base.copied = initial.copied;
    }
  } catch (const InputError& error) {
    log::warn("planning without the weights: ", error.what());
  }
  return checkpoint::finished_bytes(work.run, manifest, work.run.output_dir);
}

Workload Job::on(const Allocation& allocation) const {
  Workload placed = work;
  placed.on_gpu = allocation.on_gpu;
  placed.global_batch = global_batch_of(
      work.run, allocation.ranks(), past.resumed ? train::fixed_global_batch(*past.resumed, work.run) : std::nullopt);
  return placed;
}

std::optional<int64_t> Job::steps(int64_t global_batch) const {
  return rows ? Timeline(work.run, rows, global_batch).last_step() : work.run.max_steps;
}

// Float32 weights, and two moments.
int64_t Job::checkpoint_bytes() const { return work.trained_parameters() * (work.run.save_only_model ? 4 : 12); }

}  // namespace longhaul::app
