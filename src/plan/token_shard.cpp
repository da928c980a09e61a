#include "longhaul/plan/token_shard.hpp"

#include <algorithm>
#include <numeric>

#include "longhaul/base/arithmetic.hpp"
#include "longhaul/base/error.hpp"
#include "longhaul/base/random.hpp"

#include "plan/chunks.hpp"

namespace longhaul {
namespace {

struct Document {
  const Row* row = nullptr;
  int64_t first = 0, length = 0;
  uint64_t row_key = 0;
  int64_t shared = 0;
  int64_t row_origin = 0;                  // the tokens of the rows before its own
  int64_t repeated = 0, repeats_from = 0;  // its first tokens that are a pair's prompt, and how far back they stood
};

void append_token(const Document& document, int64_t position, double scale, TokenShard& shard) {
  const int64_t at = document.first + position;
  if (position + 1 < document.length && document.row->labels[at + 1] != kNoLabel) {
    shard.labelled.push_back(std::ssize(shard.tokens));
    shard.targets.push_back(document.row->labels[at + 1]);
    shard.weights.push_back(
        static_cast<float>(document.row->weights.empty() ? scale : scale * document.row->weights[at + 1]));
  }
  shard.tokens.push_back(position < document.length ? document.row->tokens[at] : kPaddingToken);
  shard.positions.push_back(position);
  shard.origins.push_back(position < document.length ? document.row_origin + at : -1);
  shard.document_lengths.push_back(static_cast<int32_t>(document.length));
}

// The place in its row that decides what dropout drops of a token. A pair's prompt has one, however often it is
// computed.
int64_t dropout_place(const Document& document, int64_t position) {
  return document.first + position - (position < document.repeated ? document.repeats_from : 0);
}

}  // namespace

TokenShard shard_tokens(const std::vector<Row>& rows, const Mesh& mesh, int rank, double scale,
                        const std::vector<uint64_t>& row_keys, const std::vector<int32_t>& shared) {
  const int ring = mesh.size(Axis::ring), halves = ring > 1 ? 2 : 1;
  TokenShard shard;
  std::vector<Document> documents;
  int64_t held = 0;  // by a ring rank
  int64_t row_origin = 0;
  for (const Row& row : rows) {
    int64_t first = 0;
    for (const int32_t length : row.document_lengths) {
      documents.push_back({&row, first, length, row_keys.empty() ? 0 : row_keys[&row - rows.data()]});
      documents.back().row_origin = row_origin;
      if (!shared.empty()) documents.back().shared = shared[shard.spans.size()];
      shard.spans.push_back(static_cast<int32_t>(divide_up(length - documents.back().shared, halves * ring)));
      held += halves * shard.spans.back();
      first += length;
    }
    row_origin += first;
    for (size_t pair = 0; pair < row.pairs.size(); ++pair) {
      Document& second = documents[documents.size() - row.document_lengths.size() + 2 * pair + 1];
      second.repeated = row.pairs[pair].shared;
      second.repeats_from = row.document_lengths[2 * pair];
    }
  }
  const int64_t multiple = std::lcm(halves, mesh.size(Axis::ulysses) * mesh.size(Axis::tensor));
  const int64_t padded = std::max(multiple, round_up(held, multiple));
  if (padded > INT32_MAX) fail("a micro-batch of ", padded, " tokens is too long; lower micro_batch_size");
  if (padded > held) {
    documents.emplace_back();
    shard.spans.push_back(static_cast<int32_t>((padded - held) / halves));
  }
  if (std::ranges::any_of(shared, [](int32_t tokens) { return tokens > 0; })) {
    shard.shared = shared;
    shard.shared.resize(shard.spans.size());
  }

  const int64_t count = padded / mesh.size(Axis::ulysses), begin = count * mesh.index(rank, Axis::ulysses);
  int64_t offset = 0;  // of the present chunk among the ring rank's tokens
  for (int half = 0; half < halves; ++half) {
    const int64_t chunk = chunk_of(mesh.index(rank, Axis::ring), half, ring);
    for (size_t index = 0; index < documents.size(); ++index) {
      const int64_t span = shard.spans[index];
      for (int64_t at = std::max(offset, begin); at < std::min(offset + span, begin + count); ++at) {
        const Document& document = documents[index];
        const int64_t position = document.shared + chunk * span + at - offset;
        append_token(document, position, scale, shard);
        if (!row_keys.empty()) {
          shard.keys.push_back(static_cast<int64_t>(random_bits(document.row_key, dropout_place(document, position))));
        }
      }
      shard.documents.resize(shard.labelled.size(), static_cast<int64_t>(index));
      offset += span;
    }
  }
  return shard;
}

std::vector<RingBlock> ring_blocks(int own, int source) {
  if (source == own) return {{0, 0, true}, {1, 1, true}, {1, 0, false}};
  if (source < own) return {{0, 0, false}, {1, 0, false}};
  return {{1, 0, false}, {1, 1, false}};
}

HaloPlan plan_halo(const std::vector<int32_t>& spans, int64_t window, int own, int ring_size,
                   const std::vector<int32_t>& shared) {
  HaloPlan plan{{}, std::vector<std::vector<int64_t>>(ring_size), std::vector<std::vector<int64_t>>(ring_size)};
  const int64_t half_size = std::accumulate(spans.begin(), spans.end(), int64_t{0});
  for (int reader = 0; reader < ring_size; ++reader) {
    int64_t fetched = 0;
    // The tokens [begin, end) of what is laid out of a document, which lies at `offset` within a half.
    const auto fetch = [&](int64_t offset, int64_t span, int64_t begin, int64_t end) {
      for (int64_t chunk = begin / span; chunk * span < end; ++chunk) {
        const int holder_half = chunk < ring_size ? 0 : 1;
        const int holder = chunk_of(static_cast<int>(chunk), holder_half, ring_size);  // its own inverse
        const int64_t skipped = std::max<int64_t>(0, begin - chunk * span);
        const int64_t count = std::min(span, end - chunk * span) - skipped;
        if (holder == own) append_range(plan.sent[reader], holder_half * half_size + offset + skipped, count);
        if (reader == own) append_range(plan.placed[holder], fetched, count);
        fetched += count;
      }
    };
    for (int half = 0; half < 2; ++half) {
      const int64_t query_chunk = chunk_of(reader, half, ring_size);
      int64_t offset = 0;
      for (size_t index = 0; index < spans.size(); offset += spans[index++]) {
        const int64_t span = spans[index], prompt = shared.empty() ? 0 : shared[index], before = fetched;
        const int64_t first_key = std::max<int64_t>(0, prompt + query_chunk * span - window + 1);
        if (first_key < prompt) fetch(offset - spans[index - 1], spans[index - 1], first_key, prompt);
        fetch(offset, span, std::max<int64_t>(0, first_key - prompt), (query_chunk + 1) * span);
        if (reader == own) plan.key_spans.push_back(static_cast<int32_t>(fetched - before));
      }
    }
  }
  return plan;
}

}  // namespace longhaul
