#include <algorithm>
#include <numeric>
#include <vector>

#include "longhaul/base/delta_tiling.hpp"

#include "kernels/cpu/blocked.hpp"
#include "kernels/cpu/threads.hpp"

namespace longhaul::kernels::blocked {
namespace {

int64_t length_of(const DeltaWork& work, int64_t span) { return work.offsets[span + 1] - work.offsets[span]; }

int64_t span_count(const DeltaWork& work) { return std::ssize(work.offsets) - 1; }

float* part_of(const DeltaStates& states, const simd::DeltaRule& call, const DeltaWork& work, int64_t span,
               int64_t key_head) {
  if (span >= states.spans) return nullptr;
  return states.data + (span * work.key_heads + key_head) * call.group * call.key_size * call.state_columns;
}

int64_t delta_workers(const simd::DeltaRule& call, const DeltaWork& work) {
  const auto products = static_cast<double>(std::max(work.offsets.back(), kDeltaChunk) * work.key_heads * call.group *
                                            call.key_size * call.state_columns);
  return std::min(threads::worthwhile(products), span_count(work) * work.key_heads);
}

// The longest spans come first. So once a worker has begun, it meets no longer span than its first.
std::vector<int64_t> longest_first(const DeltaWork& work) {
  std::vector<int64_t> order(span_count(work));
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater<>(), [&](int64_t span) { return length_of(work, span); });
  return order;
}

}  // namespace

void run_delta_rule(void (*routine)(const simd::DeltaRule&, const simd::DeltaSpan&), const simd::DeltaRule& call,
                    const DeltaWork& work) {
  const std::vector<int64_t> order = longest_first(work);
  const int64_t workers = delta_workers(call, work), items = span_count(work) * work.key_heads;
  const auto span_of = [&](int64_t item) { return order[item / work.key_heads]; };
  std::vector<float*> trails(workers), waypoints(workers);
  for (int64_t worker = 0; work.allocate && worker < workers; ++worker) {
    const int64_t longest = length_of(work, span_of(worker)), row = call.group * call.value_size;
    const int64_t chunks = divide_up(std::min(longest, simd::kDeltaStretch), kDeltaChunk);
    trails[worker] = work.allocate(chunks * (call.key_size + kDeltaChunk) * row);
    waypoints[worker] = work.allocate((longest - 1) / simd::kDeltaStretch * call.key_size * row);
  }
  std::atomic<int64_t> next = workers;
  threads::run(workers, [&](int64_t worker) {
    for (int64_t item = worker; item < items; item = next++) {
      const int64_t span = span_of(item), key_head = item % work.key_heads;
      routine(call, {.first = work.offsets[span],
                     .tokens = length_of(work, span),
                     .key_head = key_head,
                     .states = part_of(work.states, call, work, span, key_head),
                     .grad_ends = part_of(work.grad_ends, call, work, span, key_head),
                     .grad_states = part_of(work.grad_states, call, work, span, key_head),
                     .trail = trails[worker],
                     .waypoints = waypoints[worker]});
    }
  });
}

}  // namespace longhaul::kernels::blocked
