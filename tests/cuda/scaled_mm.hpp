#pragma once

namespace longhaul::test {

// Gives the CPU the `_scaled_mm.out` of CUDA with a scale for each row. It throws for whatever LibTorch 2.10 refuses on
// any GPU, on its way to cuBLASLt or to CUTLASS, and for operands that those would misread.
void register_scaled_mm_stand_in();

}  // namespace longhaul::test
