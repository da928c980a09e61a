#pragma once

#include <span>
#include <vector>

#include "longhaul/plan/workload.hpp"

// What is computed of rows that hold pairs. Other rows pass through all of this as they are.
namespace longhaul {

// Of each pair. KTO trains on the first alone, and takes its baseline from the second.
enum class Sides { both, first, second };

Sides trained_sides(const RunConfig& run);

// Whether Workload::frozen is the trained model as the run began. Only its weights that train are then held again.
bool is_own_reference(const Workload& work);

// A recurrent layer's state cannot be handed to two answers, and a balancing loss is one of whole documents.
bool shares_prompts(const Workload& work);

// For shard_tokens: what each document of the rows leaves to the one before it. Empty where no prompt is shared.
std::vector<int32_t> shared_lengths(const Workload& work, std::span<const Row> rows);

// A row of just those documents. With one side it has no pairs.
Row sides_of(Row row, Sides sides);

// Its size, with a shared prompt counted once. `pairs` stays.
RowSize computed_size(const Workload& work, const RowSize& whole, Sides sides);

}  // namespace longhaul
