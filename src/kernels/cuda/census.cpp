#include "kernels/cuda/census.hpp"

#include <cuda_runtime.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string_view>

#include "longhaul/base/error.hpp"
#include "longhaul/base/text.hpp"

namespace longhaul::kernels::nvidia {
namespace {

struct Model {
  std::string_view family, variant;  // words of the driver's name for it
  double bfloat16, float32;          // TFLOP/s; float32 without tensor cores
};

// The first match counts.
constexpr auto kModels = std::to_array<Model>({
    {"A100", "", 312, 19.5},
    {"A800", "", 312, 19.5},
    {"A30", "", 165, 10.3},
    {"A40", "", 149.7, 37.4},
    {"L40S", "", 362, 91.6},
    {"H100", "PCIe", 756, 51},
    {"H100", "NVL", 835, 60},
    {"H100", "", 989, 67},
    {"H800", "PCIe", 756, 51},
    {"H800", "", 989, 67},
    {"H200", "NVL", 835, 60},
    {"H200", "", 989, 67},
    {"GH200", "", 989, 67},
    {"B200", "", 2250, 75},
});

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::string release(int version) { return str(version / 1000, '.', version % 1000 / 10); }

std::string explain(cudaError_t status) {
  cudaGetLastError();
  int driver = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0) return "no NVIDIA driver is installed";
  if (status == cudaErrorInsufficientDriver) {
    return str("the NVIDIA driver supports CUDA ", release(driver), ", and this longhaul was built with CUDA ",
               release(CUDART_VERSION), " (update the driver, or build against an older CUDA and LibTorch)");
  }
  if (status == cudaErrorNoDevice) return "no GPU is visible (check CUDA_VISIBLE_DEVICES and the job's GPU request)";
  return str("CUDA does not start: ", cudaGetErrorString(status));
}

}  // namespace

Census count_gpus() {
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) return {{}, explain(status)};
  if (count == 0) return {{}, explain(cudaErrorNoDevice)};
  Census census;
  for (int index = 0; index < count; ++index) {
    cudaDeviceProp gpu{};
    if (const cudaError_t status = cudaGetDeviceProperties(&gpu, index); status != cudaSuccess)
      return {{}, explain(status)};
    if (gpu.major >= 8) {
      census.usable.push_back({index, gpu.name, gpu.multiProcessorCount, gpu.totalGlobalMem, gpu.major});
    } else {
      census.obstacle = str("the ", gpu.name, " has compute capability ", gpu.major, '.', gpu.minor,
                            ", and longhaul needs 8.0 (A100) or later");
    }
  }
  if (!census.usable.empty()) census.obstacle.clear();
  return census;
}

int64_t shortest_for_cudnn(const GpuFacts& gpu) {
  const std::string_view wish = variable("LONGHAUL_CUDNN_ATTENTION");
  if (!wish.empty() && wish != "0" && wish != "1") refuse("LONGHAUL_CUDNN_ATTENTION is '", wish, "'; set it to 0 or 1");
  // With this, LibTorch lays the log-sum-exp out otherwise, but only for some strides, which a check might not meet.
  const bool ragged = variable("TORCH_CUDNN_SDPA_AVOID_RECOMPILE") == "1";
  return gpu.generation >= 9 && wish != "0" && !ragged ? 4096 : 0;
}

PeakRates peak_rates(const std::string& gpu_name) {
  std::string words = str(' ', gpu_name, ' ');
  std::ranges::replace(words, '-', ' ');
  const auto has = [&](std::string_view word) { return words.find(str(' ', word, ' ')) != std::string::npos; };
  if (has("MIG")) return {};
  for (const Model& model : kModels) {
    if (has(model.family) && (model.variant.empty() || has(model.variant))) {
      return {model.bfloat16 * 1e12, model.float32 * 1e12};
    }
  }
  return {};
}

}  // namespace longhaul::kernels::nvidia
