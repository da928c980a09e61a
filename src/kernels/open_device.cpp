#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "longhaul/base/error.hpp"
#include "longhaul/base/log.hpp"
#include "longhaul/kernels/cpu_device.hpp"

#ifdef LONGHAUL_CUDA
#include "kernels/cpu/loops.hpp"
#include "kernels/cuda/census.hpp"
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

GpuSurvey survey_gpus() {
#ifdef LONGHAUL_CUDA
  const nvidia::Census census = nvidia::count_gpus(!sign_of_allocated_gpus().empty());
  GpuSurvey survey{.obstacle = census.obstacle, .has_unusable = census.has_unusable, .is_fault = census.is_fault};
  for (const nvidia::GpuFacts& gpu : census.usable) survey.uuids.push_back(gpu.uuid);
  if (const char* count = std::getenv("SLURM_GPUS_ON_NODE")) survey.allocated = std::strtol(count, nullptr, 10);
  if (const char* listed = std::getenv("CUDA_VISIBLE_DEVICES")) {
    survey.allocated = std::min<int64_t>(survey.allocated, std::ranges::count(std::string_view(listed), ',') + 1);
  }
  return survey;
#else
  return {.obstacle = "this longhaul was built without CUDA (build it with LONGHAUL_BUILD=cuda)"};
#endif
}

void accept_lack_of_gpus(const std::string& kind, const GpuSurvey& survey) {
  if (survey.is_fault) fail(survey.obstacle, ". Use another node, or set device: cpu to go without GPUs");
  if (kind == "cuda") refuse("device: cuda needs a GPU, but ", survey.obstacle);
  if (const std::string sign = sign_of_allocated_gpus(); !sign.empty()) {
    refuse("device: auto: this job was given GPUs (", sign, "), but ", survey.obstacle,
           ". Set device: cpu to go without them");
  }
  if (survey.has_unusable) log::warn("this runs on the CPU, because ", survey.obstacle);
}

std::unique_ptr<Device> open_device(const DeviceRequest& request) {
  if (request.kind == "cpu") return std::make_unique<CpuDevice>(request.threads);
  const GpuSurvey survey = survey_gpus();
#ifdef LONGHAUL_CUDA
  if (!survey.uuids.empty()) {
    loops::use_threads(request.threads);
    return open_cuda_device(request);
  }
#endif
  accept_lack_of_gpus(request.kind, survey);
  return std::make_unique<CpuDevice>(request.threads);
}

}  // namespace longhaul::kernels
