#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "longhaul/data/dataset.hpp"
#include "longhaul/plan/workload.hpp"
#include "longhaul/rundir/begun_model.hpp"
#include "longhaul/weights/initial.hpp"

#include "train/teacher.hpp"

namespace longhaul::train {

// Where the config and the tokenizer of `model` are, as the run began with them.
std::filesystem::path model_directory(const std::string& model, const rundir::BegunModel& begun);

// The eos_token_id of a config.json or a generation_config.json, which need not exist.
std::vector<int32_t> stop_tokens_in(const std::filesystem::path& file);

// The inputs that are quick to check, so that a mistake in them costs no time.
struct Inputs {
  // `trained` stands for the model's own weights, if it is given.
  Inputs(const RunConfig& config, int ranks, const rundir::BegunModel& begun = {},
         const std::optional<weights::Source>& trained = {});

  // For a launch without base weights. Takes all from the checkpoint and what is kept beside it, or refuses.
  void rely_on(const checkpoint::Checkpoint* checkpoint);

  // What an export needs to know of the model and its files.
  void describe_source(checkpoint::Manifest& manifest) const;

  // Refuses what only a run that has begun may keep.
  void check_new_run(int ranks) const;

  data::ModelFacts facts() const { return data::facts_of(work.model, directory, max_length_of(work.run, work.model)); }

  Workload work;
  std::filesystem::path directory;
  std::string revision;         // in the Hugging Face cache
  std::string lack_of_weights;  // why `weights` is empty, if it is
  weights::InitialWeights weights;
  std::optional<Teacher> teacher;
};

}  // namespace longhaul::train
