#pragma once

#include <filesystem>

#include "longhaul/base/stopwatch.hpp"

#include "train/launch.hpp"
#include "train/step_log.hpp"

namespace longhaul::train {

// When and how a launch saves. Every call is collective.
class Saving {
 public:
  Saving(const Launch& launch, const store::Manifest& manifest, StepLog& log);

  // Moves a background save on, and starts one if this step is due or evaluated best. One that fails is reported, and
  // training goes on.
  void after_step();

  // Waits until the present step has a checkpoint, and returns it. A failure is thrown as cluster::Agreed.
  std::filesystem::path save_now(bool with_moments);

  bool has_saved(int64_t step) const { return published_.step == step; }
  void finish() { report(saver_.finish()); }

  // How long save_now would take: a cautious guess until a save has been timed.
  double expected_seconds() const { return seconds_ * (saver_.pending() ? 2 : 1); }
  bool is_timed() const { return !published_path_.empty(); }

 private:
  struct Save {
    int64_t step = -1, evaluated_step = 0;
    bool with_moments = false;
  };

  void begin(bool with_moments, bool copy);
  void report(const std::optional<store::SaveOutcome>& outcome);
  bool is_due();
  bool has_room_for_copy();

  const Launch& launch_;
  const store::Manifest& manifest_;
  StepLog& log_;
  store::Saver saver_;
  Save pending_, published_;
  std::filesystem::path published_path_;
  std::optional<bool> in_background_;
  Stopwatch since_save_;
  double seconds_;
};

}  // namespace longhaul::train
