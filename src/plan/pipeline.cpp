#include "longhaul/plan/pipeline.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "longhaul/plan/batch.hpp"

namespace longhaul {

std::vector<Stage> plan_stages(const ModelSpec& model, int stages, const RowSize& row) {
  const double head = head_flops(model, row);

  // The runs of layers that no stage may part.
  std::vector<Stage> runs;
  const std::vector<bool> starts = model.stage_starts();
  for (int64_t layer = 0; layer < model.layers(); ++layer) {
    if (starts[layer]) runs.push_back({.first_layer = layer});
    runs.back().flops += layer_flops(model, layer, row);
  }
  runs.front().flops += tower_flops(model, row);

  // Fills the stages from the last, up to `limit` each, leaving a run for each earlier one. Early stages hold the
  // most micro-batches at once, so any slack goes to them.
  const auto fill = [&](double limit) {
    std::vector<Stage> result(stages);
    int64_t left = std::ssize(runs), end = model.layers();
    for (int index = stages - 1; index >= 0; --index) {
      Stage& stage = result[index] = {.first_layer = end,
                                      .end_layer = end,
                                      .is_first = index == 0,
                                      .is_last = index == stages - 1,
                                      .flops = index == stages - 1 ? head : 0};
      while (left > index && (index == 0 || stage.flops + runs[left - 1].flops <= limit)) {
        stage.flops += runs[--left].flops;
        end = stage.first_layer = runs[left].first_layer;
      }
    }
    return result;
  };
  double low = std::ranges::max(runs, {}, &Stage::flops).flops, high = model_flops(model, row) * 1.001;
  for (int round = 0; round < 50; ++round) {
    const double middle = (low + high) / 2;
    (fill(middle).front().flops <= middle ? high : low) = middle;
  }
  return fill(high);
}

std::vector<Action> plan_schedule(int stage, int stages, int64_t begin, int64_t end) {
  const bool is_first = stage == 0, is_last = stage == stages - 1;
  std::vector<Action> actions;
  Action next;  // starts with the send that the action before it left
  const auto forward = [&](int64_t micro) {
    if (!is_first) next.receive_input = micro;
    next.forward = micro;
    actions.push_back(next);
    next = {};
    if (!is_last) next.send_output = micro;
  };
  const auto backward = [&](int64_t micro) {
    if (!is_last) next.receive_gradient = micro;
    next.backward = micro;
    actions.push_back(next);
    next = {};
    if (!is_first) next.send_gradient = micro;
  };
  const int64_t ahead = std::min<int64_t>(stages - 1 - stage, end - begin);
  for (int64_t micro = begin; micro < end + ahead; ++micro) {
    if (micro < end) forward(micro);
    // With too few micro-batches to fill the pipeline, the next stage has no gradient to trade for the last output.
    if (micro == end && next.send_output) actions.push_back(std::exchange(next, {}));
    if (micro - ahead >= begin) backward(micro - ahead);
  }
  if (next.send_gradient) actions.push_back(next);
  return actions;
}

// All stages go through the same slots: even ones for forward passes, beside which gradients travel, and odd ones for
// backward passes, beside which outputs do. A transfer's two ends are in the same slot, so no order of waits can block.
std::vector<Action> plan_overlapped_schedule(int stage, int stages, int64_t begin, int64_t end) {
  const int64_t first_forward = 2 * stage, first_backward = 4 * (stages - 1) - 2 * stage + 1;
  std::vector<Action> actions;
  for (int64_t slot = first_forward - 1; slot < first_backward + 2 * (end - begin); ++slot) {
    const auto turn = [&](int64_t first_slot) {
      const int64_t since = slot - first_slot, micro = begin + since / 2;
      return since >= 0 && since % 2 == 0 && micro < end ? std::optional(micro) : std::nullopt;
    };
    Action& action = actions.emplace_back(
        Action{.forward = turn(first_forward), .backward = turn(first_backward), .overlaps = true});
    if (stage > 0) {
      action.receive_input = turn(first_forward - 1);
      action.send_gradient = turn(first_backward + 1);
    }
    if (stage < stages - 1) {
      action.send_output = turn(first_forward + 1);
      action.receive_gradient = turn(first_backward - 1);
    }
  }
  return actions;
}

int64_t most_in_flight(int stage, int stages, bool overlapped) {
  return 1 + (overlapped ? 2 : 1) * (stages - 1 - stage);
}

std::vector<Action> plan_forward_schedule(int stage, int stages, int64_t begin, int64_t end) {
  std::vector<Action> actions(end - begin + 1);
  for (int64_t micro = begin; micro < end; ++micro) {
    if (stage > 0) actions[micro - begin].receive_input = micro;
    actions[micro - begin].forward = micro;
    if (stage < stages - 1) actions[micro - begin + 1].send_output = micro;
  }
  return actions;
}

// The upper limit is for a step whose rows are much longer than those of the one before.
int64_t micro_batches_between_votes(int stages, double micro_seconds) {
  const double fewest = stages > 1 ? 16 * stages : 1, most = 64 * stages, seconds = stages > 1 ? 20 : 2;
  return std::llround(micro_seconds > 0 ? std::clamp(seconds / micro_seconds, fewest, most) : fewest);
}

double pipeline_idle_share(const std::vector<Stage>& stages, int64_t micro_batches) {
  double sum = 0, slowest = 0;
  for (const Stage& stage : stages) {
    sum += stage.flops;
    slowest = std::max(slowest, stage.flops);
  }
  const auto count = static_cast<double>(micro_batches);
  return std::max(0.0, 1 - sum * count / (static_cast<double>(stages.size()) * (sum + (count - 1) * slowest)));
}

}  // namespace longhaul
