#include "longhaul/plan/shared_prompt.hpp"

#include <algorithm>

#include "longhaul/base/error.hpp"

#include "plan/chunks.hpp"

namespace longhaul {

GatheredKeys plan_gathered_keys(const std::vector<int32_t>& spans, const std::vector<int32_t>& shared, int64_t window) {
  GatheredKeys keys;
  int64_t offset = 0;
  for (size_t index = 0; index < spans.size(); offset += spans[index++]) {
    const int64_t seen = window > 0 ? std::min<int64_t>(shared[index], window - 1) : shared[index];
    if (seen > 0) append_range(keys.places, offset - spans[index - 1] + shared[index] - seen, seen);
    append_range(keys.places, offset, spans[index]);
    keys.spans.push_back(static_cast<int32_t>(seen + spans[index]));
  }
  if (keys.places.size() > INT32_MAX) fail("a micro-batch of ", offset, " tokens is too long; lower micro_batch_size");
  return keys;
}

PromptBlock plan_prompt_block(const std::vector<int32_t>& spans, const std::vector<int32_t>& shared, int source,
                              int ring_size) {
  PromptBlock block;
  const int64_t half_size = std::accumulate(spans.begin(), spans.end(), int64_t{0});
  int64_t offset = 0;  // of the document within a half
  for (size_t index = 0; index < spans.size(); offset += spans[index++]) {
    if (shared[index] == 0) continue;
    const int64_t lent_span = spans[index - 1];
    const auto held = [&](int half) {
      return std::clamp<int64_t>(shared[index] - chunk_of(source, half, ring_size) * lent_span, 0, lent_span);
    };
    if (held(0) == 0) continue;  // its late chunk comes later still
    for (const int half : {0, 1}) {
      append_range(block.queries, half * half_size + offset, spans[index]);
      append_range(block.keys, half * half_size + offset - lent_span, held(half));
    }
    block.query_spans.push_back(2 * spans[index]);
    block.key_spans.push_back(static_cast<int32_t>(held(0) + held(1)));
  }
  return block;
}

}  // namespace longhaul
