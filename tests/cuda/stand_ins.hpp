#pragma once

#include <cstdint>

namespace longhaul::test {

// Gives the CPU `_flash_attention_forward`, `_flash_attention_backward` and `addmm.dtype_out`, with the conventions and
// roundings of the CUDA operators. They throw for what those refuse, and also for what those get silently wrong.
void register_cuda_stand_ins();

// How often this thread has called any of them.
int64_t stand_in_calls();

}  // namespace longhaul::test
