#include "cuda/emulated.hpp"

#include "cuda/stand_ins.hpp"
#include "kernels/cuda/cuda_kernels.hpp"

namespace longhaul::test {

const kernels::Kernels& emulated_cuda_kernels() {
  register_cuda_stand_ins();
  // So few multiprocessors that even small inputs take blocks round their loops.
  static const kernels::nvidia::CudaKernels emulated({at::kCPU, 2, []() -> void* { return nullptr; }});
  return emulated;
}

}  // namespace longhaul::test
