#pragma once

#include <cstdint>
#include <vector>

#include "longhaul/kernels/device.hpp"

// What gated DeltaNet's kernels are handed. K counts key heads, H value heads, and W the convolution's taps.
//
// Each value head has a wide state S [Dk,Dv]. With the token's query q, key k, value v and gates g and beta:
//
//   S = exp(g) S;   S += k (beta (v - S'k))';   output = S'q
namespace longhaul::kernels {

// Neighbouring value heads share a key head, which has the query too.
struct DeltaHeads {
  int64_t key_heads = 0, value_heads = 0, key_size = 0, value_size = 0;

  int64_t group() const { return value_heads / key_heads; }
  int64_t key_channels() const { return key_heads * key_size; }
  int64_t value_channels() const { return value_heads * value_size; }
  int64_t channels() const { return 2 * key_channels() + value_channels(); }  // C: queries, keys, values
};

enum DeltaGate : int64_t { kLogDecay, kBeta, kDeltaGates };

struct DeltaTokens {
  Tensor qkv;    // [T,C]
  Tensor gates;  // [T,H,kDeltaGates] wide
};

// Causal, and of each channel alone.
struct Convolution {
  Tensor taps;     // [W,C] wide; the last is the token's own
  Tensor history;  // [N,W-1,C]: the tokens before each of the first N spans, if defined. Other spans have zeros
};

constexpr double kUnitLengthEpsilon = 1e-6;  // joins the squared length by which a query or key is divided

// Finds the state that enters each chunk, from the maps S -> M S + B of the chunks. The maps of neighbours are composed
// in pairs, level upon level, and applied on the way back down. Pairs are counted from each span's start, so spans
// never meet. The states have a row for each chunk, and then one for the end of each span. All indices are int64.
struct ChunkScan {
  struct Level {
    Tensor earlier, later;  // the maps of each pair; those without a partner follow in `earlier`
    Tensor from, to;        // the states before and after each of `earlier`
  };

  std::vector<Level> levels;  // the first has the chunks' maps, and each later one the pairs of that before
  Tensor starts;              // each span's first state
};

// Consecutive spans whose chunks go through batched products together.
struct ChunkBatch {
  int64_t first_span = 0, end_span = 0, chunks = 0;
  Tensor slots;  // int64: the place of each of its tokens when each span is padded to whole chunks
  ChunkScan forward, backward;
};

// Consecutive spans of tokens, none empty. The state and the convolution start afresh at each, and so do its chunks.
struct DeltaSpans {
  DeltaSpans(const std::vector<int32_t>& lengths, const std::function<Tensor(const Tensor& host)>& upload);
  DeltaSpans(const std::vector<int32_t>& lengths, const Device& device);

  int64_t count() const { return std::ssize(offsets) - 1; }
  int64_t tokens() const { return offsets.back(); }

  std::vector<int64_t> offsets{0};  // one more than there are spans
  Tensor device_offsets, span_of;   // int64; the second is [T]
  std::vector<ChunkBatch> batches;  // one, unless padding would be more than kMostPadded allows
};

}  // namespace longhaul::kernels
