#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "longhaul/checkpoint/checkpoint.hpp"

namespace longhaul::rundir {

// The weights that a user means by a directory. One process's work, which needs no hold on the run.
struct Trained {
  std::filesystem::path path;  // a model, an adapter or a checkpoint
  bool is_checkpoint = false;

  // These are empty where they are not known.
  std::filesystem::path args_file;               // of the run that it lies in
  std::optional<checkpoint::Manifest> manifest;  // its own, or else that of a checkpoint beside it
  std::string revision;                          // of the base model
};

// Whether it has a model's or an adapter's config.
bool is_model_directory(const std::filesystem::path& directory);

// A run directory stands for its final/ if the run has finished, and else for its newest checkpoint. Refuses a run that
// has neither, and a directory that is none of these things. Where a run's output_dir also holds a model, the flag
// decides.
Trained find_trained(const std::filesystem::path& directory, bool prefers_run);

}  // namespace longhaul::rundir
