#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "longhaul/base/error.hpp"
#include "longhaul/checkpoint/untrained.hpp"
#include "longhaul/rundir/run_directory.hpp"
#include "longhaul/train/trainer.hpp"

#include "train/inputs.hpp"
#include "train/validation.hpp"

namespace longhaul::train {

// What a finished run leaves: final/, the merged model and the last status. Every public call is collective.
class WrapUp {
 public:
  // It reads its arguments as they stand at each call, so they must outlive it.
  WrapUp(const Inputs& inputs, const checkpoint::Manifest& manifest, rundir::RunDirectory& directory,
         const cluster::Communicator& world);

  // As where merge_lora is added to a finished run.
  bool lacks_merged_model() const;

  // A run that trains every parameter is to need its base model no more. `resumed` is its checkpoint's directory.
  void keep_untrained(const std::optional<std::filesystem::path>& resumed) const;

  ExitCode finish(const std::filesystem::path& last_checkpoint, const Validation& validation);

  // Where the last step has no checkpoint. `earlier_checkpoint` may be empty.
  ExitCode finish_from_memory(Trainer& trainer, const std::filesystem::path& earlier_checkpoint,
                              const Validation& validation);

 private:
  std::filesystem::path final_path() const;
  std::filesystem::path merged_path() const;
  bool merges() const;

  // Where a finished run goes on without merge_lora, the old one would pass for the new final/'s.
  void set_aside_stale_merged_model() const;

  // The run counts as finished by final/, so that comes last.
  std::vector<std::filesystem::path> export_paths() const;

  // Empty where the export to `path` needs none of them.
  checkpoint::Untrained untrained_of(const checkpoint::Manifest& manifest, const std::filesystem::path& path) const;

  // False where final/ is to be made of the last step.
  bool export_earlier_best(const Validation& validation);

  void export_checkpoint(const checkpoint::Checkpoint& checkpoint);
  void export_from_memory(Trainer& trainer, const std::filesystem::path& earlier_checkpoint);
  ExitCode announce_finish(const Validation& validation);

  const Inputs& inputs_;
  const RunConfig& run_;
  const checkpoint::Manifest& manifest_;
  rundir::RunDirectory& directory_;
  const cluster::Communicator& world_;
};

}  // namespace longhaul::train
