#pragma once

#include "longhaul/kernels/compare.hpp"
#include "longhaul/kernels/kernels.hpp"

namespace longhaul::kernels {

// Quantized values. Value i is levels[its code] times the scale of group i >> group_shift, in float32. Where the scales
// are codes too, that of its group is scale_levels[code] * factor + offset, rounded twice, of run i >> run_shift.
struct Packed {
  Tensor codes;                        // uint8: one value a byte, or with 16 levels two, the low half first
  Tensor levels;                       // [16] or [256] float32
  Tensor scales;                       // float32, or uint8 codes
  Tensor scale_levels;                 // [256] float32; defined where the scales are codes, as is the next
  Tensor runs;                         // [.,2] float32: a factor and an offset
  int group_shift = 0, run_shift = 0;  // the second is no less than the first

  bool has_half_bytes() const { return levels.numel() == 16; }
  bool has_coded_scales() const { return scale_levels.defined(); }
};

// `expand` and its reference, in each form of codes and scales.
Comparison compare_expansion(const Kernels& kernels, at::Device place, at::ScalarType type);

}  // namespace longhaul::kernels
