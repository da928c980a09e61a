#include "train/saving.hpp"

#include <algorithm>

#include "longhaul/base/log.hpp"
#include "longhaul/checkpoint/room.hpp"
#include "longhaul/cluster/agree.hpp"
#include "longhaul/config/cadence.hpp"

namespace longhaul::train {
namespace {

constexpr double kUnmeasuredBytesPerSecond = 100e6;  // a node's, until a save has been timed
constexpr int kMostFailuresInARow = 3;
constexpr double kSecondsUntilRetry = 300;

}  // namespace

Saving::Saving(const Launch& launch, const checkpoint::Manifest& manifest, StepLog& log)
    : launch_(launch),
      manifest_(manifest),
      log_(log),
      saver_(launch.cluster.world(), launch.directory.path(), launch.work.run.save_total_limit),
      in_background_(launch.work.run.save_in_background),
      seconds_(static_cast<double>(launch.trainer.saved_bytes(true)) * launch.cluster.node().size() /
               kUnmeasuredBytesPerSecond) {
  saver_.take_model_files(manifest.source.directory);
}

// A run that asks for no saves on its way can do with room for the model.
void Saving::check_room() {
  const RunConfig& run = launch_.work.run;
  const cluster::Communicator& world = launch_.cluster.world();
  const int64_t own_bytes = launch_.trainer.saved_bytes(!run.save_only_model);
  const std::filesystem::path& directory = launch_.directory.path();
  std::array bytes{static_cast<double>(own_bytes), 0.0};
  cluster::agree_patiently(world, "sizing the model", [&] {
    if (world.is_root()) bytes[1] = checkpoint::finished_bytes(run, manifest_, directory);
  });
  world.sum("sizing the checkpoint", bytes);
  const double model = bytes[1];
  const std::optional<std::string> obstacle = checkpoint::try_room(directory, own_bytes, world);
  if (!obstacle) return warn_of_later_saves(bytes[0], model);

  const std::string problem =
      str("cannot write a checkpoint of ", format_bytes(bytes[0]), " to ", directory.string(), ": ", *obstacle);
  const bool holds_model = !checkpoint::try_room(directory, static_cast<int64_t>(model) / world.size(), world);
  if (holds_model && !saving_cadence(run).is_ever_due() && run.save_minutes == 0) {
    return log::warn(problem, ". There is room for the model, but a stop would lose this launch's steps");
  }
  throw cluster::Agreed(ExitCode::failed,
                        str(problem, ". Make room, or use another output_dir",
                            holds_model ? ". With save_steps: 0 and save_minutes: 0, the model alone would fit" : ""));
}

void Saving::warn_of_later_saves(double checkpoint_bytes, double final_bytes) const {
  if (!launch_.cluster.world().is_root()) return;
  checkpoint::warn_of_later_saves(launch_.work.run, launch_.directory.path(),
                                  {.steps = launch_.timeline.last_step() - manifest_.progress.step,
                                   .present = std::ssize(launch_.directory.checkpoints()),
                                   .checkpoint_bytes = checkpoint_bytes,
                                   .final_bytes = final_bytes});
}

bool Saving::is_due() {
  const RunConfig& run = launch_.work.run;
  const checkpoint::Progress& progress = manifest_.progress;
  const Cadence cadence = saving_cadence(run);
  if (cadence.is_due(progress.step, progress.next_row)) return true;
  if (progress.step == progress.best.step && (cadence.is_ever_due() || launch_.validation.exports_best())) return true;
  if (run.save_minutes == 0 && failures_in_a_row_ == 0) return false;
  std::array elapsed{since_save_.seconds()};
  launch_.cluster.world().max("agreeing on save_minutes", elapsed);
  if (failures_in_a_row_ > 0 && !saver_.pending() && elapsed[0] >= kSecondsUntilRetry) return true;
  return run.save_minutes > 0 && elapsed[0] >= run.save_minutes * 60;
}

// Decided once: the copy's memory is kept from then on.
bool Saving::has_room_for_copy() {
  if (!in_background_) {
    std::array needed{static_cast<double>(launch_.trainer.saved_bytes(!launch_.work.run.save_only_model))};
    launch_.cluster.node().sum("sizing the checkpoint's copy", needed);
    std::array share{needed[0] / static_cast<double>(cluster::available_host_bytes())};
    launch_.cluster.world().max("sizing the checkpoint's copy", share);
    in_background_ = launch_.layout.has_room_for_snapshot && share[0] < 0.6;
  }
  return *in_background_;
}

void Saving::after_step() {
  report(saver_.poll());
  give_up_if_failing();
  if (!is_due()) return;
  finish();
  give_up_if_failing();
  const bool copy = has_room_for_copy();
  begin(!launch_.work.run.save_only_model, copy);
  if (!copy) finish();
  give_up_if_failing();
}

void Saving::give_up_if_failing() const {
  if (failures_in_a_row_ < kMostFailuresInARow) return;
  launch_.trainer.settle();
  throw cluster::Agreed(ExitCode::failed,
                        str(failures_in_a_row_, " saves in a row failed, so further steps would be lost too (",
                            last_error_, "); the same command goes on from the newest checkpoint"));
}

bool Saving::follow_move() {
  if (!launch_.directory.follow_move()) return false;
  finish();
  saver_.move_to(launch_.directory.path());
  return true;
}

bool Saving::has_moved() { return follow_move() || launch_.directory.has_moved(); }

void Saving::begin(bool with_moments, bool copy) {
  checkpoint::Manifest manifest = manifest_;
  manifest.has_optimizer = with_moments;
  const std::filesystem::path shown = launch_.directory.has_moved() ? "" : launch_.directory.path();
  saver_.begin(manifest, launch_.trainer.regions(with_moments, copy),
               [&log = log_, path = shown / str("checkpoint-", manifest.progress.step)](double seconds) {
                 log.say(str("saved ", path.string(), " in ", fixed(seconds, 1), " s"));
               });
  pending_ = {manifest.progress.step, manifest.progress.best.latest_step, with_moments};
  since_save_.lap();
}

void Saving::report(const std::optional<checkpoint::SaveOutcome>& outcome) {
  if (!outcome) return;
  const std::filesystem::path path = launch_.directory.path() / str("checkpoint-", outcome->step);
  if (!outcome->error.empty()) {
    ++failures_in_a_row_;
    last_error_ = outcome->error;
    return log_.say(
        str("warning: could not save ", path.string(), ", so the older checkpoints stay: ", outcome->error));
  }
  published_ = pending_;
  published_path_ = path;
  seconds_ = outcome->seconds * (pending_.with_moments ? 1 : 3);
  failures_in_a_row_ = 0;
  launch_.directory.note_checkpoint(outcome->step);
}

bool Saving::try_to_save_now(bool with_moments) {
  const auto is_saved = [&] {
    return has_saved(manifest_.progress.step) && published_.evaluated_step == manifest_.progress.best.latest_step &&
           (published_.with_moments || !with_moments);
  };
  finish();
  follow_move();
  for (bool may_succeed = true; may_succeed && !is_saved(); may_succeed = follow_move()) {
    begin(with_moments, false);
    finish();
  }
  return is_saved();
}

void Saving::save_now(bool with_moments) {
  if (try_to_save_now(with_moments)) return;
  throw cluster::Agreed(ExitCode::failed, str("step ", manifest_.progress.step, " could not be saved (", last_error_,
                                              "); the same command goes on from the newest checkpoint"));
}

}  // namespace longhaul::train
