#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "longhaul/base/stopwatch.hpp"

#include "train/launch.hpp"
#include "train/step_log.hpp"

namespace longhaul::train {

// When and how a launch saves. Every call is collective.
class Saving {
 public:
  Saving(const Launch& launch, const checkpoint::Manifest& manifest, StepLog& log);

  // Before the first step: throws cluster::Agreed if the run could not keep what it is about to train.
  void check_room();

  // Moves a background save on, and starts one if this step is due or evaluated best. One that fails is reported, and
  // training goes on; if several in a row do, that is thrown as cluster::Agreed.
  void after_step();

  // Wait until the present step has a checkpoint. A failure is false, or is thrown as cluster::Agreed.
  bool try_to_save_now(bool with_moments);
  void save_now(bool with_moments);

  // Whether output_dir has been moved. Saves then go to its new place.
  bool has_moved();

  // This launch's latest checkpoint; empty before its first.
  const std::filesystem::path& latest() const { return published_path_; }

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
  void report(const std::optional<checkpoint::SaveOutcome>& outcome);
  void give_up_if_failing() const;
  void warn_of_later_saves(double checkpoint_bytes, double final_bytes) const;
  bool follow_move();
  bool is_due();
  bool has_room_for_copy();

  const Launch& launch_;
  const checkpoint::Manifest& manifest_;
  StepLog& log_;
  checkpoint::Saver saver_;
  Save pending_, published_;
  std::filesystem::path published_path_;
  std::optional<bool> in_background_;
  Stopwatch since_save_;
  double seconds_;
  int failures_in_a_row_ = 0;
  std::string last_error_;
};

}  // namespace longhaul::train
