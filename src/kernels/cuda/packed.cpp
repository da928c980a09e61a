#include "kernels/cuda/call.hpp"
#include "kernels/cuda/cuda_kernels.hpp"
#include "kernels/cuda/expand_job.hpp"
#include "kernels/packed_pointers.hpp"

namespace longhaul::kernels::nvidia {

void CudaKernels::expand(const Packed& packed, const Tensor& out) const {
  if (!fuses(out)) return ReferenceKernels::expand(packed, out);
  const Call call(gpu_, "expand", out);
  call.run(Expansion{.element = call.element(),
                     .count = out.numel(),
                     .packed = pointers_of(packed, out),
                     .out = call.values(out, out.numel())});
}

}  // namespace longhaul::kernels::nvidia
