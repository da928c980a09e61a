#include "cuda/emulated.hpp"

#include "cuda/scaled_mm.hpp"
#include "cuda/stand_ins.hpp"
#include "kernels/cuda/cuda_kernels.hpp"

namespace longhaul::test {

std::unique_ptr<kernels::Kernels> emulated_hopper_kernels(int64_t shortest, int64_t most_query_values) {
  register_cuda_stand_ins();
  register_scaled_mm_stand_in();
  // So few multiprocessors that even small inputs take blocks round their loops.
  return std::make_unique<kernels::nvidia::CudaKernels>(
      kernels::nvidia::Gpu{.place = at::kCPU,
                           .multiprocessors = 2,
                           .current_stream = []() -> void* { return nullptr; },
                           .shortest_for_cudnn = shortest,
                           .cudnn_version = 92001,
                           .most_query_values = most_query_values,
                           .score_tile_side = kEmulatedScoreTileSide,
                           .has_grouped_products = true});
}

const kernels::Kernels& emulated_cuda_kernels() {
  static const std::unique_ptr<kernels::Kernels> emulated = emulated_hopper_kernels(0);
  return *emulated;
}

}  // namespace longhaul::test
