#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "longhaul/base/arithmetic.hpp"

// How gated DeltaNet's work is cut up. The kernels follow this, and the memory estimate counts by it.
namespace longhaul {

// The tokens of a chunk, within which the recurrence is a few matrix products.
constexpr int64_t kDeltaChunk = 64;

// Documents are padded to whole chunks. Batched products take at most so many times a micro-batch's tokens at once.
constexpr int64_t kMostPadded = 2;

// How many key heads, with their value heads, one round of batched products takes. More rounds mean more launches and
// less scratch memory. With this many, both grow as the root of the length.
inline int64_t key_heads_at_once(int64_t tokens, int64_t key_heads, int64_t value_heads) {
  constexpr double kSmallestRound = 1 << 16;  // in tokens times heads: a thousand chunks, which fill a GPU
  const double rounds = std::ceil(std::sqrt(static_cast<double>(tokens * value_heads) / kSmallestRound));
  return divide_up(key_heads, std::max<int64_t>(1, static_cast<int64_t>(rounds)));
}

}  // namespace longhaul
