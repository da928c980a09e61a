#pragma once

#include <cstdint>
#include <span>

#include "kernels/cpu/simd/routines.hpp"

// Whole operations, cut into blocks that the threads take as they come free. The order of every sum depends on the
// shapes alone, so neither the number of threads nor their timing changes a bit.
namespace longhaul::kernels::blocked {

struct Spans {
  std::span<const int32_t> query_offsets, key_offsets;
  int64_t kv_heads = 0;
};

void attend(const simd::Routines& routines, const simd::Attention& call, const Spans& spans);
void attend_backward(const simd::Routines& routines, const simd::Attention& call, const Spans& spans);

// No size may be 0.
void multiply(const simd::Routines& routines, const simd::Product& product);

}  // namespace longhaul::kernels::blocked
