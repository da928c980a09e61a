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

// Attention's sums are only a head deep, so larger tiles pay, where AVX-512 has the registers and the rows fill them.
template <class Isa>
struct Broad : Isa {
  static constexpr int kRows = 6, kAcross = 4;
  static constexpr bool kExists = Vectors<Isa>::kLanes == 16;
};

// A product's right side comes from the second-level cache, and of AVX-512's largest tiles this one asks least of it.
template <class Isa>
struct ForProducts : Isa {
  static constexpr int kAcross = Vectors<Isa>::kLanes == 16 ? 3 : Isa::kAcross;
};

template <class Isa>
void attend_block(const Attention& call, const QueryBlock& block) {
  if (block.rows <= Vectors<Isa>::kLanes) return BlockAttention<Narrow<Isa>>::forward(call, block);
  if constexpr (Broad<Isa>::kExists) {
    if (block.rows % Vectors<Broad<Isa>>::kWidth == 0) return BlockAttention<Broad<Isa>>::forward(call, block);
  }
  BlockAttention<Isa>::forward(call, block);
}

template <class Isa>
void attend_block_backward(const Attention& call, const QueryBlock& block, const Progress* later, Progress& own) {
  if constexpr (Broad<Isa>::kExists) {
    if (block.rows % Vectors<Broad<Isa>>::kWidth == 0) {
      return BlockAttention<Broad<Isa>>::backward(call, block, later, own);
    }
  }
  BlockAttention<Isa>::backward(call, block, later, own);
}

template <class Isa>
constexpr Routines routines_for(const char* name) {
  return {name,
          Vectors<ForProducts<Isa>>::kWidth,
          attend_block<Isa>,
          attend_block_backward<Isa>,
          BlockProduct<ForProducts<Isa>>::pack,
          BlockProduct<ForProducts<Isa>>::multiply,
          SpanDeltaRule<Isa>::forward,
          SpanDeltaRule<Isa>::backward};
}

}  // namespace longhaul::kernels::simd
