#pragma once

#include "kernels/cuda/gpu.hpp"

// Attention for heads that are too large for flash attention: cuBLAS's products, with a fused softmax between them.
// It holds one tile of scores at a time, and sums in float32. A tile may cover many spans.
namespace longhaul::kernels::nvidia {

Attended attend_by_products(const Gpu& gpu, const Qkv& qkv, const AttentionMask& mask);
Qkv attend_by_products_backward(const Gpu& gpu, const Tensor& grad_out, const Qkv& qkv, const Attended& result,
                                const AttentionMask& mask);

}  // namespace longhaul::kernels::nvidia
