#include "longhaul/plan/pair_work.hpp"

#include <algorithm>

#include "longhaul/arch/balancing.hpp"
#include "longhaul/config/objective.hpp"

namespace longhaul {
namespace {

// The rows pass through both.
std::vector<const ModelSpec*> models_of(const Workload& work) {
  std::vector<const ModelSpec*> models{&work.model};
  if (work.frozen) models.push_back(&work.frozen->model);
  return models;
}

// LongRoPE turns a document that is longer than one of these otherwise, from its first token on.
std::vector<int64_t> rope_thresholds(const Workload& work) {
  std::vector<int64_t> lengths;
  for (const ModelSpec* model : models_of(work)) {
    for (const RopeSpec& rope : model->ropes) {
      if (!rope.long_frequencies.empty()) lengths.push_back(rope.original_length);
    }
  }
  return lengths;
}

template <class Value>
void append(std::vector<Value>& list, const std::vector<Value>& from, int64_t first, int64_t count) {
  if (!from.empty()) list.insert(list.end(), from.begin() + first, from.begin() + first + count);
}

}  // namespace

Sides trained_sides(const RunConfig& run) { return rates_answers(run) ? Sides::first : Sides::both; }

bool is_own_reference(const Workload& work) {
  return work.frozen && needs_reference(work.run) && work.run.ref_model.empty();
}

bool shares_prompts(const Workload& work) {
  if (!trains_pairs(work.run) || !work.run.share_prompts || balancing_weight(work.run, work.model) > 0) return false;
  return std::ranges::all_of(models_of(work),
                             [](const ModelSpec* model) { return model->split_limits().recurrent.empty(); });
}

std::vector<int32_t> shared_lengths(const Workload& work, std::span<const Row> rows) {
  if (!shares_prompts(work)) return {};
  const std::vector<int64_t> thresholds = rope_thresholds(work);
  std::vector<int32_t> shared;
  for (const Row& row : rows) {
    const size_t first = shared.size();
    shared.resize(first + row.document_lengths.size());
    for (size_t pair = 0; pair < row.pairs.size(); ++pair) {
      const auto parts_them = [&](int64_t threshold) {
        return (row.document_lengths[2 * pair] > threshold) != (row.document_lengths[2 * pair + 1] > threshold);
      };
      if (std::ranges::none_of(thresholds, parts_them)) shared[first + 2 * pair + 1] = row.pairs[pair].shared;
    }
  }
  return shared;
}

Row sides_of(Row row, Sides sides) {
  if (sides == Sides::both) return row;
  Row kept;
  int64_t first = 0;
  for (size_t document = 0; document < row.document_lengths.size(); first += row.document_lengths[document++]) {
    if ((document % 2 == 0) != (sides == Sides::first)) continue;
    const int32_t length = kept.document_lengths.emplace_back(row.document_lengths[document]);
    for (Picture& picture : pictures_within(row.pictures, first, first + length, std::ssize(kept.tokens))) {
      kept.pictures.push_back(std::move(picture));
    }
    append(kept.tokens, row.tokens, first, length);
    append(kept.labels, row.labels, first, length);
    append(kept.weights, row.weights, first, length);
  }
  return kept;
}

RowSize computed_size(const Workload& work, const RowSize& whole, Sides sides) {
  RowSize size = whole;
  if (sides == Sides::first) {
    size.tokens -= whole.second_tokens;
    size.squared_lengths -= whole.squared_seconds;
    size.targets = whole.chosen_targets;
  } else if (sides == Sides::second) {
    size.tokens = whole.second_tokens;
    size.squared_lengths = whole.squared_seconds;
    size.targets -= whole.chosen_targets;
  } else if (whole.shared_tokens > 0 && shares_prompts(work)) {
    // A pair that LongRoPE parts is computed whole. Its prompt is no longer than the threshold.
    int64_t doubtful = 0;
    for (const int64_t threshold : rope_thresholds(work)) {
      if (whole.tokens > threshold) doubtful = std::max(doubtful, whole.pairs * threshold);
    }
    size.tokens -= std::max<int64_t>(0, whole.shared_tokens - doubtful);
    size.squared_lengths -= whole.squared_shared;
  }
  return size;
}

}  // namespace longhaul
