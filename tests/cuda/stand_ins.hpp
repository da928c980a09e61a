#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>

namespace longhaul::test {

// Gives the CPU flash attention, cuDNN's attention, `_grouped_mm` and `addmm.dtype_out`, with the conventions and
// roundings of the CUDA operators. They throw for what those refuse, and also for what those get silently wrong.
void register_cuda_stand_ins();

// How often this thread has called any of them but cuDNN's.
int64_t stand_in_calls();

enum class CudnnFault {
  none,
  no_forward_plan,
  no_backward_plan,
  wrong_log_sum_exp,
  wrong_gradient,
  nan_gradient,
  nan_at_negative_scores,
  out_of_memory
};

struct CudnnStandIn {
  CudnnFault fault = CudnnFault::none;
  int64_t calls = 0;
  std::set<std::string> heads;               // "4:2" for 4 query heads and 2 of keys
  std::map<std::string, std::string> plans;  // from what LibTorch finds one by, to the other strides built into it
};

// This thread's; a test resets it.
CudnnStandIn& cudnn_stand_in();

}  // namespace longhaul::test
