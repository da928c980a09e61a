#pragma once

#include <cstddef>

namespace longhaul::text {

// Tokenizing a text can take 50 times its size in memory. Prose of this size has some 15 million tokens.
constexpr size_t kMaxTextBytes = size_t{64} << 20U;

}  // namespace longhaul::text
