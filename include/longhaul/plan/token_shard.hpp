#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "longhaul/plan/mesh.hpp"
#include "longhaul/plan/row.hpp"

namespace longhaul {

constexpr int64_t kPaddingToken = -1;

struct PictureShard;

// What one sequence rank computes of a micro-batch, whose documents are laid end to end.
//
// With R > 1 ring ranks each document is padded and cut into 2R equal chunks. Ring rank r holds chunk r of every
// document and then chunk 2R-1-r of every document, so that its causal work is even. A last document of padding makes
// the count divisible; then the Ulysses ranks take equal consecutive slices.
//
// A document may leave its first tokens to the document before it, which begins with the same. Only the rest of it is
// then laid out, with the positions that it has in the whole.
struct TokenShard {
  std::vector<int32_t> spans;   // each document's length, or with a ring its chunks' length; the same on all ranks
  std::vector<int32_t> shared;  // one a span: how many tokens it leaves to the one before; empty if none does
  std::vector<int64_t> tokens, positions;
  std::vector<int32_t> document_lengths;  // one a token
  std::vector<int64_t> keys;     // for dropout: one a token, from its row's key and its place in the row; or none
  std::vector<int64_t> origins;  // one a token: its place among the rows' tokens, end to end; -1 for padding

  // See plan/picture_shard.hpp. Null in a step without pictures.
  std::shared_ptr<const PictureShard> pictures;
  // For M-RoPE, [T,3]: each token's time, row and column. Empty where all three are its position.
  std::vector<int64_t> axis_positions;

  // Only the tokens that have a target. Targets are shifted before any split.
  std::vector<int64_t> labelled, targets;
  std::vector<int64_t> documents;  // the span that each is in
  std::vector<float> weights;
};

// `rows` may be empty: the shard is then all padding. Weights are multiplied by `scale`.
// `row_keys` has one key a row, or none. `shared` has a count for each of their documents, or none.
TokenShard shard_tokens(const std::vector<Row>& rows, const Mesh& mesh, int rank, double scale,
                        const std::vector<uint64_t>& row_keys = {}, const std::vector<int32_t>& shared = {});

// One call of the attention kernel at a stop of the ring. Halves are 0 for the early chunks and 1 for the late ones.
struct RingBlock {
  int query_half = 0, key_half = 0;
  bool causal = false;
};

// What ring rank `own` computes with the keys of ring rank `source`.
std::vector<RingBlock> ring_blocks(int own, int source);

// Under a sliding window the keys do not circle: each chunk fetches the few before it. The keys that a ring rank
// fetches are ordered by half, document and position.
struct HaloPlan {
  std::vector<int32_t> key_spans;            // for each half and document
  std::vector<std::vector<int64_t>> sent;    // for each ring rank, itself too: the local tokens that it wants
  std::vector<std::vector<int64_t>> placed;  // for each ring rank: where its tokens go among the fetched keys
};
HaloPlan plan_halo(const std::vector<int32_t>& spans, int64_t window, int own, int ring_size,
                   const std::vector<int32_t>& shared = {});

}  // namespace longhaul
