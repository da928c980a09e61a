#pragma once

#include <filesystem>
#include <optional>

#include "longhaul/cluster/stop_vote.hpp"
#include "longhaul/data/dataset.hpp"
#include "longhaul/plan/timeline.hpp"
#include "longhaul/store/run_directory.hpp"
#include "longhaul/train/trainer.hpp"

namespace longhaul::train {

// What the parts of a running launch share.
struct Launch {
  const cluster::Cluster& cluster;
  const Workload& work;
  const Timeline& timeline;
  const data::Dataset& dataset;
  const kernels::Device& device;
  store::RunDirectory& directory;
  cluster::StopVote& stop_vote;
  Trainer& trainer;
};

// Trains from manifest.progress to the last step, and returns its checkpoint; or to a stop, and returns nothing.
std::optional<std::filesystem::path> run_steps(const Launch& launch, store::Manifest& manifest);

}  // namespace longhaul::train
