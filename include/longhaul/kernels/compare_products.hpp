#pragma once

#include <cstdint>
#include <vector>

#include "longhaul/kernels/compare.hpp"

namespace longhaul::kernels {

struct AdapterSizes {
  int64_t tokens = 37, channels = 136, adapters = 3, rank = 8;
};

// The three passes of one input's adapters, with dropout and without.
Comparison compare_adapters(const Kernels& kernels, at::Device place, at::ScalarType type, const AdapterSizes& sizes);

struct Fp8Sizes {
  int64_t tokens = 37, inputs = 136, outputs = 272;
};

// A layer's two FP8 products. The casts must equal the CPU's, and the products must agree with the CPU's stand-in and,
// to within FP8's rounding, with bfloat16.
std::vector<Comparison> compare_fp8(const Kernels& kernels, at::Device place, at::ScalarType type,
                                    const Fp8Sizes& sizes);

}  // namespace longhaul::kernels
