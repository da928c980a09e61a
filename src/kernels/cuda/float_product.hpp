#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/addmm.h>

namespace longhaul::kernels::nvidia {

// Float32 `out` becomes, or with `add` gains, the product of two float32 or two bfloat16 matrices. With the result as
// its own addend, cuBLAS accumulates in place: there is no bfloat16 result and no copy.
inline void multiply_into_floats(at::Tensor out, const at::Tensor& left, const at::Tensor& right, bool add) {
  if (left.scalar_type() == at::kFloat) {
    out.addmm_(left, right, add ? 1 : 0);
  } else {
    at::addmm_out(out, out, left, right, at::kFloat, add ? 1 : 0);
  }
}

}  // namespace longhaul::kernels::nvidia
