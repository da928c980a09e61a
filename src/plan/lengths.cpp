#include "longhaul/plan/lengths.hpp"

#include <algorithm>

#include "longhaul/arch/model_spec.hpp"
#include "longhaul/base/arithmetic.hpp"
#include "longhaul/config/definition.hpp"
#include "longhaul/config/objective.hpp"
#include "longhaul/plan/elasticity.hpp"
#include "longhaul/plan/packing.hpp"

namespace longhaul {
namespace {

constexpr int64_t kEnoughSteps = 200;  // an epoch
constexpr int64_t kShortestPackingLength = 2;

bool sets_batch(const RunConfig& run) {
  return run.given.contains("global_batch_size") || run.per_device_train_batch_size ||
         run.gradient_accumulation_steps || read_elasticity(run.elasticity);
}

int64_t enough_steps(int64_t samples, int64_t batch) { return std::min(kEnoughSteps, divide_up(samples, batch)); }

// A value in [low, high] that holds while the next does not; `low` is taken to hold. The search costs least near `low`.
template <class Holds>
int64_t last_that_holds(int64_t low, int64_t high, const Holds& holds) {
  for (int64_t stride = 1; low < high;) {
    const int64_t tried = low + std::min(stride, divide_up(high - low, 2));
    if (holds(tried)) {
      low = tried;
      stride *= 2;
    } else {
      high = tried - 1;
    }
  }
  return low;
}

}  // namespace

int64_t full_row_length(const RunConfig& run, int64_t max_length) {
  return run.given.contains("max_length") ? max_length : std::min(max_length, kLongestDefaultRow);
}

int64_t packing_length_of(const RunConfig& run, int64_t max_length) {
  return run.packing_length.value_or(full_row_length(run, max_length));
}

int64_t longest_possible_row(const RunConfig& run, int64_t max_length, int64_t packing_length) {
  return std::max(trains_pairs(run) ? 2 * max_length : max_length, packing_length);
}

bool concatenates(const RunConfig& run) { return run.packing && run.packing_strategy == "concat"; }

bool lowers_packing_length(const RunConfig& run) {
  return run.packing && !run.packing_length && !run.streaming && !concatenates(run) && !sets_batch(run);
}

int64_t lowered_packing_length(std::span<const int64_t> lengths, int64_t longest, int64_t batch) {
  const int64_t wanted_rows = (enough_steps(std::ssize(lengths), batch) - 1) * batch + 1;  // the last step may be short
  // No packing has fewer rows than perfectly full ones, and those are much cheaper to count.
  const auto enough_if_full = [&](int64_t capacity) {
    int64_t tokens = 0;
    for (const int64_t length : lengths) tokens += std::min(length, capacity);
    return divide_up(tokens, capacity) >= wanted_rows;
  };
  if (enough_if_full(longest)) return longest;
  const auto enough = [&](int64_t capacity) { return pack_best_fit(lengths, capacity).rows() >= wanted_rows; };
  return last_that_holds(last_that_holds(kShortestPackingLength, longest, enough_if_full), longest, enough);
}

void settle_lengths(RunConfig& run, const PackedSize& packed) {
  if (run.packing) run.packing_length = packed.packing_length;
  if (!concatenates(run) || sets_batch(run) || (run.has_begun && !may_change(run, "global_batch_size"))) return;
  // A text that fills many rows counts as that many samples.
  const int64_t steps = enough_steps(std::max(packed.samples, packed.rows), run.global_batch_size);
  while (run.global_batch_size > 1 && divide_up(packed.rows, run.global_batch_size) < steps) --run.global_batch_size;
}

}  // namespace longhaul
