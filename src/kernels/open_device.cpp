#include <cstdlib>
#include <string_view>

#include "longhaul/base/error.hpp"
#include "longhaul/kernels/cpu_device.hpp"

#ifdef LONGHAUL_CUDA
#include "kernels/cpu/loops.hpp"
#include "kernels/cuda/device.hpp"
#endif

namespace longhaul::kernels {
namespace {

// The variable by which Slurm says that it gave this job GPUs, if any does.
std::string sign_of_allocated_gpus() {
  for (const char* name : {"SLURM_GPUS_ON_NODE", "SLURM_STEP_GPUS", "SLURM_JOB_GPUS"}) {
    const char* value = std::getenv(name);
    if (value == nullptr || *value == '\0') continue;
    const bool is_count = std::string_view(name).ends_with("NODE");  // the others list device numbers, from 0
    if (!is_count || std::string_view(value) != "0") return str(name, '=', value);
  }
  return "";
}

}  // namespace

bool built_with_cuda() {
#ifdef LONGHAUL_CUDA
  return true;
#else
  return false;
#endif
}

std::unique_ptr<Device> open_device(const DeviceRequest& request) {
  if (request.kind == "cpu") return std::make_unique<CpuDevice>(request.threads);
#ifdef LONGHAUL_CUDA
  const std::string obstacle = why_no_gpu();
  if (obstacle.empty()) {
    loops::use_threads(request.threads);
    return open_cuda_device(request);
  }
#else
  const std::string obstacle = "this longhaul was built without CUDA (build it with LONGHAUL_BUILD=cuda)";
#endif
  if (request.kind == "cuda") refuse("device: cuda needs a GPU, but ", obstacle);
  if (const std::string sign = sign_of_allocated_gpus(); !sign.empty()) {
    refuse("device: auto: this job was given GPUs (", sign, "), but ", obstacle,
           ". Set device: cpu to go without them");
  }
  return std::make_unique<CpuDevice>(request.threads);
}

}  // namespace longhaul::kernels
