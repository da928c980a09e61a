#pragma once

#include "kernels/cuda/attention_calls.hpp"

// One call of LibTorch's variable-length FlashAttention 2. The tensors hold just that call's tokens.
namespace longhaul::kernels::nvidia {

constexpr int64_t kLargestFlashHead = 256;

bool flash_takes(const Qkv& qkv);

Attended flash_forward(const Qkv& qkv, const AttentionMask& mask, const AttentionCall& call);
Qkv flash_backward(const Tensor& grad_out, const Qkv& qkv, const Attended& result, const AttentionMask& mask,
                   const AttentionCall& call);

}  // namespace longhaul::kernels::nvidia
