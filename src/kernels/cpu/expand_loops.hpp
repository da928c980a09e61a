#pragma once

#include <cstdint>

#include "kernels/packed_values.hpp"

namespace longhaul::kernels::loops {

// Writes values [begin, end) to those places of `out`, as float32 or as bfloat16's bits. `begin` is a multiple of 8.
// With `streams` they bypass the cache, which saves reading what they replace.
void expand(const PackedValues& packed, int64_t begin, int64_t end, bool streams, float* out);
void expand(const PackedValues& packed, int64_t begin, int64_t end, bool streams, uint16_t* out);

}  // namespace longhaul::kernels::loops
