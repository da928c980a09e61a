#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "longhaul/arch/stage_params.hpp"
#include "longhaul/plan/row.hpp"

namespace longhaul {

// Balanced by cost on such rows. The last stage may be left with the head alone.
std::vector<Stage> plan_stages(const ModelSpec& model, int stages, const RowSize& row);

// Each field names a micro-batch. The transfers of an action happen together, before its computation.
struct Action {
  std::optional<int64_t> send_output, send_gradient;       // to the next stage, and to the previous one
  std::optional<int64_t> receive_input, receive_gradient;  // from the previous stage, and from the next one
  std::optional<int64_t> forward, backward;
  bool overlaps = false;  // the transfers run beside the computation instead, and end before the next action
};

// One forward, one backward, over the micro-batches [begin, end). With one stage this is gradient accumulation.
std::vector<Action> plan_schedule(int stage, int stages, int64_t begin, int64_t end);

// The same passes with as little idle time, but what one pass makes travels during the next, and is used in the one
// after. For that, a stage runs twice as far ahead of the last.
std::vector<Action> plan_overlapped_schedule(int stage, int stages, int64_t begin, int64_t end);

// The most micro-batches that a stage holds between their passes.
int64_t most_in_flight(int stage, int stages, bool overlapped);

// Forward passes alone, for evaluation.
std::vector<Action> plan_forward_schedule(int stage, int stages, int64_t begin, int64_t end);

// A vote on stopping makes the ranks meet and drains a pipeline, so within a step there is one only every few seconds.
// `micro_seconds` is 0 until it is known.
int64_t micro_batches_between_votes(int stages, double micro_seconds);

// The share of the stages' time that they wait, for a pipeline that is filled and drained once.
double pipeline_idle_share(const std::vector<Stage>& stages, int64_t micro_batches);

}  // namespace longhaul
