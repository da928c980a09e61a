#pragma once

#include "longhaul/kernels/kernels.hpp"

namespace longhaul::test {

// The GPU's Kernels, for CPU tensors: the fused kernels' own source runs on the host, and stand-ins take the place of
// the ATen operators that only CUDA has.
const kernels::Kernels& emulated_cuda_kernels();

}  // namespace longhaul::test
