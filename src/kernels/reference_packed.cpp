#include <ATen/ops/arange.h>
#include <ATen/ops/stack.h>

#include "longhaul/kernels/packed.hpp"
#include "longhaul/kernels/reference.hpp"

namespace longhaul::kernels {

void ReferenceKernels::expand(const Packed& packed, const Tensor& out) const {
  Tensor codes = packed.codes.to(at::kLong);
  if (packed.has_half_bytes()) codes = at::stack({codes.bitwise_and(15), codes.bitwise_right_shift(4)}, 1).view(-1);
  const Tensor places = at::arange(out.numel(), codes.options());
  Tensor scales = packed.scales.index_select(0, places.bitwise_right_shift(packed.group_shift));
  if (packed.has_coded_scales()) {
    const Tensor runs = packed.runs.index_select(0, places.bitwise_right_shift(packed.run_shift));
    scales = packed.scale_levels.index_select(0, scales.to(at::kLong)).mul_(runs.select(1, 0)).add_(runs.select(1, 1));
  }
  out.copy_(packed.levels.index_select(0, codes.narrow(0, 0, out.numel())).mul_(scales));
}

}  // namespace longhaul::kernels
