#pragma once

#include "longhaul/kernels/kernels.hpp"

namespace longhaul::kernels {

inline Tensor widen(const Tensor& tensor) { return tensor.to(wide(tensor.scalar_type())); }

// Wide logits under a model's cap, of which 0 is none.
inline Tensor capped(const Tensor& logits, double cap) {
  return cap == 0 ? widen(logits) : widen(logits).div(cap).tanh_().mul_(cap);
}

}  // namespace longhaul::kernels
