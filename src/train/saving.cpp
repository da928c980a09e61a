#include "train/saving.hpp"

#include "longhaul/cluster/agree.hpp"

namespace longhaul::train {
namespace {

constexpr double kUnmeasuredBytesPerSecond = 100e6;  // a node's, until a save has been timed

}  // namespace

Saving::Saving(const Launch& launch, const store::Manifest& manifest, StepLog& log)
    : launch_(launch),
      manifest_(manifest),
      log_(log),
      saver_(launch.cluster.world(), launch.directory.path(), launch.work.run.save_total_limit),
      in_background_(launch.work.run.save_in_background),
      seconds_(static_cast<double>(launch.trainer.saved_bytes(true)) * launch.cluster.node().size() /
               kUnmeasuredBytesPerSecond) {}

bool Saving::is_due() {
  const RunConfig& run = launch_.work.run;
  const store::Progress& progress = manifest_.progress;
  if (run.save_steps > 0 && (progress.step % run.save_steps == 0 || progress.step == progress.best.step)) return true;
  if (run.save_minutes == 0) return false;
  std::array elapsed{since_save_.seconds()};
  launch_.cluster.world().max("agreeing on save_minutes", elapsed);
  return elapsed[0] >= run.save_minutes * 60;
}

// Decided once: the copy's memory is kept from then on.
bool Saving::has_room_for_copy() {
  if (!in_background_) {
    std::array needed{static_cast<double>(launch_.trainer.saved_bytes(!launch_.work.run.save_only_model))};
    launch_.cluster.node().sum("sizing the checkpoint's copy", needed);
    std::array share{needed[0] / static_cast<double>(cluster::available_host_bytes())};
    launch_.cluster.world().max("sizing the checkpoint's copy", share);
    in_background_ = share[0] < 0.6;
  }
  return *in_background_;
}

void Saving::after_step() {
  report(saver_.poll());
  if (!is_due()) return;
  finish();
  const bool copy = has_room_for_copy();
  begin(!launch_.work.run.save_only_model, copy);
  if (!copy) finish();
}

void Saving::begin(bool with_moments, bool copy) {
  store::Manifest manifest = manifest_;
  manifest.has_optimizer = with_moments;
  saver_.begin(manifest, launch_.trainer.regions(with_moments, copy));
  pending_ = {manifest.progress.step, manifest.progress.best.latest_step, with_moments};
  since_save_.lap();
}

void Saving::report(const std::optional<store::SaveOutcome>& outcome) {
  if (!outcome) return;
  const std::filesystem::path path = launch_.directory.path() / str("checkpoint-", outcome->step);
  if (!outcome->error.empty()) {
    return log_.say(
        str("warning: could not save ", path.string(), ", so the older checkpoints stay: ", outcome->error));
  }
  published_ = pending_;
  published_path_ = path;
  seconds_ = outcome->seconds * (pending_.with_moments ? 1 : 3);
  log_.say(str("saved ", path.string(), " in ", fixed(outcome->seconds, 1), " s"));
}

std::filesystem::path Saving::save_now(bool with_moments) {
  const auto is_saved = [&] {
    return has_saved(manifest_.progress.step) && published_.evaluated_step == manifest_.progress.best.latest_step &&
           (published_.with_moments || !with_moments);
  };
  finish();
  if (!is_saved()) {
    begin(with_moments, false);
    finish();
  }
  if (!is_saved()) {
    throw cluster::Agreed(ExitCode::failed,
                          str("step ", manifest_.progress.step,
                              " could not be saved; the same command goes on from the newest checkpoint"));
  }
  return published_path_;
}

}  // namespace longhaul::train
