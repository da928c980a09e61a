#include "train/wrap_up.hpp"

#include <algorithm>
#include <memory>
#include <string>

#include "longhaul/base/log.hpp"
#include "longhaul/checkpoint/export.hpp"
#include "longhaul/checkpoint/unsaved_weights.hpp"
#include "longhaul/cluster/agree.hpp"
#include "longhaul/io/files.hpp"
#include "longhaul/rundir/resume.hpp"

#include "checkpoint/folders.hpp"
#include "rundir/history.hpp"

namespace longhaul::train {

WrapUp::WrapUp(const Inputs& inputs, const checkpoint::Manifest& manifest, rundir::RunDirectory& directory,
               const cluster::Communicator& world)
    : inputs_(inputs), run_(inputs.work.run), manifest_(manifest), directory_(directory), world_(world) {}

std::filesystem::path WrapUp::final_path() const { return directory_.path() / "final"; }

std::filesystem::path WrapUp::merged_path() const { return directory_.path() / checkpoint::merged_name; }
bool WrapUp::merges() const { return run_.merge_lora && !manifest_.adapter_config.empty(); }

bool WrapUp::lacks_merged_model() const {
  std::string answer;
  if (merges() && world_.is_root()) {
    // With add_version, this launch's own folder is yet to be made.
    const std::vector<rundir::Folder> folders = rundir::list_folders(run_.output_dir);
    if (!std::filesystem::exists(rundir::latest_folder(folders).path / checkpoint::merged_name)) answer = "yes";
  }
  world_.broadcast("looking for the merged model", answer);
  return !answer.empty();
}

void WrapUp::set_aside_stale_merged_model() const {
  cluster::agree(world_, "looking for the merged model", [&] {
    if (merges() || !world_.is_root() || !std::filesystem::exists(merged_path())) return;
    const std::filesystem::path folder = checkpoint::create_superseded_folder(directory_.path());
    io::publish(merged_path(), folder / checkpoint::merged_name);
    log::warn("moved the earlier ", checkpoint::merged_name, " to ", folder.string(), ", since merge_lora is not set");
  });
}

std::vector<std::filesystem::path> WrapUp::export_paths() const {
  return merges() ? std::vector{merged_path(), final_path()} : std::vector{final_path()};
}

checkpoint::Untrained WrapUp::untrained_of(const checkpoint::Manifest& manifest,
                                           const std::filesystem::path& path) const {
  const bool is_adapter = !manifest.adapter_config.empty() && path != merged_path();
  if (is_adapter || !checkpoint::has_untrained(manifest)) return {};
  return weights::open_untrained(manifest, directory_.path(), inputs_.directory.string());
}

void WrapUp::keep_untrained(const std::optional<std::filesystem::path>& resumed) const {
  const bool trains_all = manifest_.adapter_config.empty() && run_.freeze_parameters.empty() && !run_.freeze_llm;
  if (!trains_all || run_.model_init == "random" || !checkpoint::has_untrained(manifest_)) return;
  cluster::agree_patiently(world_, "copying the tensors that do not train", [&] {
    if (world_.is_root()) checkpoint::keep_untrained(manifest_, directory_.path(), resumed);
  });
}

ExitCode WrapUp::finish(const std::filesystem::path& last_checkpoint, const Validation& validation) {
  if (!export_earlier_best(validation)) export_checkpoint(*rundir::open_checkpoint(last_checkpoint, world_));
  return announce_finish(validation);
}

ExitCode WrapUp::finish_from_memory(Trainer& trainer, const std::filesystem::path& earlier_checkpoint,
                                    const Validation& validation) {
  if (!export_earlier_best(validation)) export_from_memory(trainer, earlier_checkpoint);
  return announce_finish(validation);
}

void WrapUp::export_checkpoint(const checkpoint::Checkpoint& checkpoint) {
  set_aside_stale_merged_model();
  for (const std::filesystem::path& path : export_paths()) {
    checkpoint::Untrained untrained;
    cluster::agree(world_, "opening the frozen weights",
                   [&] { untrained = untrained_of(checkpoint.manifest(), path); });
    checkpoint::export_model(checkpoint, path, run_.max_shard_size, world_, untrained);
  }
}

bool WrapUp::export_earlier_best(const Validation& validation) {
  const checkpoint::Best& best = manifest_.progress.best;
  if (!validation.exports_best() || best.step == 0 || best.step == manifest_.progress.step) return false;
  const std::unique_ptr<checkpoint::Checkpoint> found = rundir::find_best_checkpoint(run_, directory_, best, world_);
  const int64_t step = (found ? found->manifest() : manifest_).progress.step;
  if (step == best.step) {
    log::info("exporting step ", step, ", which had the best evaluation");
  } else {
    log::warn("the best evaluation was at step ", best.step, ", which has no sound checkpoint; exporting step ", step);
  }
  if (found) export_checkpoint(*found);
  return found != nullptr;
}

// An earlier checkpoint's copy of the tokenizer outlives a purge of the model.
void WrapUp::export_from_memory(Trainer& trainer, const std::filesystem::path& earlier_checkpoint) {
  log::warn("step ", manifest_.progress.step, " has no checkpoint, so the model is written from memory");
  set_aside_stale_merged_model();
  checkpoint::Manifest manifest = manifest_;
  if (!earlier_checkpoint.empty()) manifest.source.directory = earlier_checkpoint / "model";
  const auto write = [&](const checkpoint::Checkpoint& weights) {
    for (const std::filesystem::path& path : export_paths()) {
      checkpoint::export_model(weights, path, run_.max_shard_size, std::nullopt, untrained_of(manifest, path));
    }
  };
  checkpoint::with_unsaved_weights(manifest, trainer.regions(false, false), world_, write);
}

ExitCode WrapUp::announce_finish(const Validation& validation) {
  const bool is_adapter = !manifest_.adapter_config.empty();
  const checkpoint::Progress& progress = manifest_.progress;
  const std::string reason =
      validation.stops_early(progress)
          ? str("early stop after ", counted(progress.best.evaluations_since, "evaluation"), " with no gain")
          : "";
  directory_.set_status("finished", progress.step, reason);
  if (!validation.exports_best() && progress.best.step > 0 && progress.best.step < progress.step) {
    const std::string name = str("checkpoint-", progress.best.step);
    const bool is_saved =
        std::filesystem::exists(directory_.path() / name) ||
        std::ranges::count(directory_.checkpoints(), std::filesystem::path(name), &std::filesystem::path::filename) > 0;
    log::info("note: the best evaluation was at step ", progress.best.step,
              is_saved ? "; `longhaul export` makes a model of " + name : ", which has no checkpoint");
  }
  log::info("finished", reason.empty() ? "" : " (" + reason + ")", ": the ", is_adapter ? "adapter" : "model",
            " is in ", final_path().string(), merges() ? ", and the whole model in " + merged_path().string() : "");
  return ExitCode::finished;
}

}  // namespace longhaul::train
