#pragma once

#include <memory>

#include "longhaul/kernels/kernels.hpp"

namespace longhaul::test {

constexpr int64_t kEmulatedScoreTileSide = 20;  // so that few tokens take several tiles

// The GPU's Kernels, for CPU tensors: the fused kernels' own source runs on the host, and stand-ins take the place of
// the ATen operators that only CUDA has.
const kernels::Kernels& emulated_cuda_kernels();

// New ones that, once check_shortcuts has passed it, send spans of at least `shortest` to the stand-in for cuDNN.
std::unique_ptr<kernels::Kernels> emulated_hopper_kernels(int64_t shortest, int64_t most_query_values = INT32_MAX);

}  // namespace longhaul::test
