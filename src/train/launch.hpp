#pragma once

#include <filesystem>
#include <optional>

#include "longhaul/cluster/stop_vote.hpp"
#include "longhaul/plan/timeline.hpp"
#include "longhaul/rundir/run_directory.hpp"
#include "longhaul/train/trainer.hpp"

#include "train/feed.hpp"
#include "train/validation.hpp"

namespace longhaul::train {

// On rank 0, what the report shows of the data.
inline std::string data_summary(const Feed& feed, const Validation& validation) {
  const data::Dataset* held_out = validation.dataset();
  return feed.summary() + (held_out != nullptr ? "\n\nFor evaluation:\n" + held_out->summary() : "");
}

// What the parts of a running launch share.
struct Launch {
  const cluster::Cluster& cluster;
  const Workload& work;
  const Layout& layout;
  const Timeline& timeline;
  Feed& feed;
  const Validation& validation;
  const kernels::Device& device;
  rundir::RunDirectory& directory;
  cluster::StopVote& stop_vote;
  Trainer& trainer;
};

inline Timeline::Standing standing(const Timeline& timeline, const checkpoint::Progress& progress) {
  return timeline.standing(progress.step, {progress.epoch, progress.next_row});
}

inline bool is_at_end(const Timeline& timeline, const checkpoint::Progress& progress) {
  return standing(timeline, progress) == Timeline::Standing::at_end;
}

// Where the weights of the last step are.
struct LastStep {
  std::filesystem::path checkpoint;  // the launch's latest, if it has one
  bool is_saved = true;              // else that is of an earlier step, and only the trainer has them
};

// Trains from manifest.progress to the end; or to a stop, and returns nothing.
std::optional<LastStep> run_steps(const Launch& launch, checkpoint::Manifest& manifest);

}  // namespace longhaul::train
