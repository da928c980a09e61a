#pragma once

#include <cstdint>
#include <vector>

// Which keys a document sees of the one before it, to which it left its first tokens. `spans` and `shared` are a
// TokenShard's.
namespace longhaul {

// Without a ring: each span's keys, behind those of the shared tokens that its window reaches.
struct GatheredKeys {
  std::vector<int32_t> spans;
  std::vector<int64_t> places;  // among the tokens
};
GatheredKeys plan_gathered_keys(const std::vector<int32_t>& spans, const std::vector<int32_t>& shared, int64_t window);

// With a ring and no window: one more call of the kernel at the stop with the keys of ring rank `source`. Each query of
// a span sees all its keys. It is empty where that rank holds no shared token.
struct PromptBlock {
  std::vector<int32_t> query_spans, key_spans;
  std::vector<int64_t> queries, keys;  // among a ring rank's tokens
};
PromptBlock plan_prompt_block(const std::vector<int32_t>& spans, const std::vector<int32_t>& shared, int source,
                              int ring_size);

}  // namespace longhaul
