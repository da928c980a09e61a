#include <algorithm>
#include <vector>

#include "longhaul/base/arithmetic.hpp"

#include "kernels/cpu/blocked.hpp"
#include "kernels/cpu/threads.hpp"

namespace longhaul::kernels::blocked {
namespace {

using simd::kBlockRows, simd::QueryBlock;

// A span's last rows come first: they cost the most, and the backward pass of the others waits on them. Key heads
// alternate, so that threads seldom do wait.
std::vector<QueryBlock> blocks_of(const simd::Attention& call, const Spans& spans) {
  std::vector<QueryBlock> blocks;
  for (size_t span = 0; span + 1 < spans.query_offsets.size(); ++span) {
    const int64_t first_query = spans.query_offsets[span], queries = spans.query_offsets[span + 1] - first_query;
    const int64_t first_key = spans.key_offsets[span], keys = spans.key_offsets[span + 1] - first_key;
    const int64_t rows = queries * call.group;
    for (int64_t first = round_up(rows, kBlockRows) - kBlockRows; first >= 0; first -= kBlockRows) {
      for (int64_t head = 0; head < spans.kv_heads; ++head) {
        blocks.push_back({first_query, queries, first_key, keys, head, first, std::min(kBlockRows, rows - first)});
      }
    }
  }
  return blocks;
}

// Blocks are begun in order, so one never waits for a block that no thread has.
void for_each_block(const simd::Attention& call, const std::vector<QueryBlock>& blocks,
                    const std::function<void(int64_t index)>& body) {
  double products = 0;
  for (const QueryBlock& block : blocks) products += static_cast<double>(kBlockRows * block.keys * call.size);
  std::atomic<int64_t> next = 0;
  threads::run(std::min(threads::worthwhile(products), std::ssize(blocks)), [&](int64_t) {
    for (int64_t index = next++; index < std::ssize(blocks); index = next++) body(index);
  });
}

}  // namespace

void attend(const simd::Routines& routines, const simd::Attention& call, const Spans& spans) {
  const std::vector<QueryBlock> blocks = blocks_of(call, spans);
  for_each_block(call, blocks, [&](int64_t index) { routines.attend(call, blocks[index]); });
}

void attend_backward(const simd::Routines& routines, const simd::Attention& call, const Spans& spans) {
  const std::vector<QueryBlock> blocks = blocks_of(call, spans);
  std::vector<simd::Progress> progress(blocks.size());
  for_each_block(call, blocks, [&](int64_t index) {
    const QueryBlock& block = blocks[index];
    const bool is_last = block.first_row + block.rows == block.queries * call.group;
    try {
      routines.attend_backward(call, block, is_last ? nullptr : &progress[index - spans.kv_heads], progress[index]);
    } catch (...) {  // out of memory: the other threads must not wait for ever
      progress[index].reach(block.keys);
      throw;
    }
  });
}

}  // namespace longhaul::kernels::blocked
