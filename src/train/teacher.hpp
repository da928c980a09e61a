#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "longhaul/checkpoint/checkpoint.hpp"
#include "longhaul/rundir/begun_model.hpp"
#include "longhaul/train/trainer.hpp"

// The model that `gkd` learns from, as its files have it. Refusals name the key teacher_model.
namespace longhaul::train {

class Teacher {
 public:
  // Reads its config.json alone. Nothing unless the run distils.
  static std::optional<Teacher> find(const RunConfig& run, const rundir::BegunModel& begun);

  // Refuses a teacher that would read the student's tokens as something else. One that would see its pictures
  // otherwise loses its tower.
  void match(const ModelSpec& student, const std::filesystem::path& student_directory);

  // Checks them against its config, which may cost it its tower too. `describe`, `load` and `source` need them.
  void open_weights();

  FrozenSpec beside(const ModelSpec& student) const { return teacher_of(student, model_); }
  int64_t max_positions() const { return model_.max_positions; }

  // Adds what is quick to compare to the keys that define the run.
  void describe(checkpoint::Manifest& manifest) const;

  // Collective. Adds the digest of all the weights to those keys, and refuses one that is not the checkpoint's.
  void load(Trainer& trainer, const RunConfig& run, const checkpoint::Checkpoint* resumed,
            checkpoint::Manifest& manifest, const cluster::Communicator& ranks) const;
  const weights::Source& source() const { return source_; }

 private:
  std::filesystem::path directory_;
  std::string revision_, fingerprint_;
  ModelSpec model_;
  weights::Source source_;
};

// max_length_of, which where the key is `auto` stays within the teacher's positions too.
int64_t longest_sample(const RunConfig& run, const ModelSpec& model, const std::optional<Teacher>& teacher);

}  // namespace longhaul::train
