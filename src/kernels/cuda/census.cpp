#include "kernels/cuda/census.hpp"

#include <cuda_runtime.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <iomanip>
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
    {"B300", "", 2250, 75},
    {"GB200", "", 2500, 80},
    {"GB300", "", 2500, 80},
    {"PRO 6000 Blackwell", "Max Q", 438.9, 109.7},
    {"PRO 6000 Blackwell", "Server", 480, 120},
    {"PRO 6000 Blackwell", "", 503.8, 126},
    {"RTX 5090", "", 209.5, 104.8},
});

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::string release(int version) { return str(version / 1000, '.', version % 1000 / 10); }

Census without_gpus(cudaError_t status, bool were_allocated) {
  cudaGetLastError();
  int driver = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0 || status == cudaErrorStubLibrary) {
    return {.obstacle = "no NVIDIA driver is installed", .is_fault = were_allocated};
  }
  if (status == cudaErrorInsufficientDriver) {
    return {
        .obstacle = str("the NVIDIA driver supports CUDA ", release(driver), ", and this longhaul was built with CUDA ",
                        release(CUDART_VERSION), " (update the driver, or build against an older CUDA and LibTorch)"),
        .has_unusable = true};
  }
  if (status == cudaErrorNoDevice) {
    const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
    const bool are_hidden = visible != nullptr && (*visible == '\0' || *visible == '-');
    return {.obstacle = "no GPU is visible (check CUDA_VISIBLE_DEVICES and the job's GPU request)",
            .is_fault = were_allocated && !are_hidden};
  }
  return {.obstacle = str("CUDA does not start: ", cudaGetErrorString(status)), .is_fault = true};
}

std::string uuid_of(const cudaDeviceProp& gpu) {
  std::string text;
  for (const char byte : gpu.uuid.bytes) text += str(std::hex, std::setw(2), std::setfill('0'), byte & 0xff);
  return text;
}

}  // namespace

Census count_gpus(bool were_allocated) {
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    return without_gpus(status, were_allocated);
  }
  if (count == 0) return without_gpus(cudaErrorNoDevice, were_allocated);
  Census census;
  for (int index = 0; index < count; ++index) {
    cudaDeviceProp gpu{};
    if (const cudaError_t status = cudaGetDeviceProperties(&gpu, index); status != cudaSuccess) {
      return without_gpus(status, were_allocated);
    }
    if (gpu.major >= 8) {
      census.usable.push_back({.index = index,
                               .name = gpu.name,
                               .multiprocessors = gpu.multiProcessorCount,
                               .bytes = gpu.totalGlobalMem,
                               .generation = gpu.major,
                               .uuid = uuid_of(gpu),
                               .has_fp8 = gpu.major > 8 || gpu.minor >= 9});
    } else {
      census.has_unusable = true;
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
  if (has("MIG") || has("Laptop")) return {};
  for (const Model& model : kModels) {
    if (has(model.family) && (model.variant.empty() || has(model.variant))) {
      return {model.bfloat16 * 1e12, model.float32 * 1e12};
    }
  }
  return {};
}

}  // namespace longhaul::kernels::nvidia
