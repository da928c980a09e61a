#pragma once

#include <map>
#include <string>
#include <vector>

#include "longhaul/train/trainer.hpp"

// Short trainings of a tiny model on made-up rows, to show that a layout or a back end changes nothing.
namespace longhaul::train {

// It has biases, norms of heads, windows, and sizes that divide unevenly. `changes` is a JSON patch to its config.
ModelSpec trial_model(const std::string& changes = "{}");

// A mixture of so many experts. Each token visits them all, so that no rounding can change a choice.
constexpr int kTrialExperts = 24;
ModelSpec trial_mixture();

// Five rows a step, and an optimizer whose update stays close to linear in the gradient. It leaves nothing of the
// layout to be chosen: plain data parallelism, a row at a time.
RunConfig trial_config();

// Packed rows with documents of awkward lengths, sparse labels and weights.
std::vector<Row> trial_rows(const ModelSpec& model, int64_t count, int64_t step);

// Random ones, for norms and biases too.
weights::Source trial_weights();

struct Trial {
  struct Values {
    Box box;
    std::vector<float> values;
  };

  std::string frozen_digest;
  StepResult evaluation;  // after the first step
  std::vector<StepResult> steps;
  std::multimap<std::pair<std::string, checkpoint::Slot>, Values> state;  // this rank's share, after the last step
};

// Collective over `ranks`, under the layout keys of `run`. With `period`, the rows repeat after so many steps. The
// ranks are taken to be on one node, or on those given, wherever they are.
Trial run_trial(const RunConfig& run, const ModelSpec& model, int steps, const cluster::Communicator& ranks,
                const kernels::Device& device, comm::Transport& transport, int period = INT32_MAX,
                const weights::Source& weights = trial_weights(), const std::optional<FrozenSpec>& teacher = {},
                const std::vector<int>& node_of_rank = {});

// The worst relative difference from a trial on one rank: in any loss, a gradient norm, or a tensor's weights or
// moments, where the first moment is a sum of raw gradients. Infinite unless the shares cover every tensor once.
// Collective.
double trial_error(const Trial& trial, const Trial& one_rank, const cluster::Communicator& ranks);

}  // namespace longhaul::train
