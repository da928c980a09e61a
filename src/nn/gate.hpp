#pragma once

#include "longhaul/arch/ops.hpp"
#include "longhaul/kernels/kernels.hpp"

namespace longhaul::nn {

inline kernels::Gate gate_of(Activation activation) {
  return activation == Activation::gelu ? kernels::Gate::gelu : kernels::Gate::silu;
}

}  // namespace longhaul::nn
