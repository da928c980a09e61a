#pragma once

#include <cstdint>
#include <string>
#include <vector>

// Which GPUs there are, and what they can do. Nothing here creates a CUDA context.
namespace longhaul::kernels::nvidia {

struct GpuFacts {
  int index = 0;  // among those that this process sees
  std::string name;
  int multiprocessors = 0;
  size_t bytes = 0;
  int generation = 0;    // the compute capability's major number
  std::string uuid;      // in hexadecimal; the same in every process
  bool has_fp8 = false;  // from compute capability 8.9
};

// The span from which attention goes to cuDNN. 0, for never, before Hopper and where the environment says so.
int64_t shortest_for_cudnn(const GpuFacts& gpu);

struct Census {
  std::vector<GpuFacts> usable;
  std::string obstacle;       // why there are none
  bool has_unusable = false;  // there is a GPU, but it or its driver is too old
  bool is_fault = false;      // of this node: another may work
};

// Prints nothing, and needs no driver. Where Slurm says that GPUs `were_allocated`, their absence is a fault.
Census count_gpus(bool were_allocated = false);

// FLOP/s without sparsity, from NVIDIA's data sheets; 0 for an unknown model or a slice of one.
struct PeakRates {
  double bfloat16 = 0, float32 = 0;
};
PeakRates peak_rates(const std::string& gpu_name);

}  // namespace longhaul::kernels::nvidia
