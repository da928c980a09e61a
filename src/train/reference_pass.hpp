#pragma once

#include <filesystem>
#include <functional>

#include "longhaul/cluster/stop_vote.hpp"
#include "longhaul/plan/timeline.hpp"
#include "longhaul/rundir/run_directory.hpp"

#include "train/reference_model.hpp"
#include "train/reference_scores.hpp"

namespace longhaul::train {

// A launch, before it has a trainer.
struct ReferencePass {
  const cluster::Cluster& cluster;
  const Hardware& hardware;
  const Workload& work;
  const Layout& layout;
  const Timeline& timeline;
  rundir::RunDirectory& directory;
  cluster::StopVote& stop_vote;
  ReferenceModel& model;
  ReferenceScores *training = nullptr, *validation = nullptr;  // null where there is no such dataset, or no reference
  const checkpoint::Checkpoint* resumed = nullptr;
  std::function<void()> begin;  // called before anything is written
};

// Collective. Gives a score to every row that the rest of the run will take: from the files in output_dir, or else by
// loading the reference, which is freed again. What is done stays in those files, whatever ends the launch. A failure
// or a stop is thrown as cluster::Agreed.
void complete_scores(const ReferencePass& pass);

}  // namespace longhaul::train
