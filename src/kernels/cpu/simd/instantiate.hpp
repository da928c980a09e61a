#pragma once

#include "kernels/cpu/simd/attention.hpp"
#include "kernels/cpu/simd/delta_rule.hpp"
#include "kernels/cpu/simd/multiply.hpp"

namespace longhaul::kernels::simd {

// Tiles one vector wide, for the few rows of a generated token.
template <class Isa>
struct Narrow : Isa {
  static constexpr int kRows = 8, kAcross = 1;
};

template <class Isa>
void attend_block(const Attention& call, const QueryBlock& block) {
  if (block.rows <= Vectors<Isa>::kLanes) return BlockAttention<Narrow<Isa>>::forward(call, block);
  BlockAttention<Isa>::forward(call, block);
}

template <class Isa>
constexpr Routines routines_for(const char* name) {
  return {name,
          Isa::kRows,
          Vectors<Isa>::kWidth,
          attend_block<Isa>,
          BlockAttention<Isa>::backward,
          BlockProduct<Isa>::pack,
          BlockProduct<Isa>::multiply,
          SpanDeltaRule<Isa>::forward,
          SpanDeltaRule<Isa>::backward};
}

}  // namespace longhaul::kernels::simd
