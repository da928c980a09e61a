#pragma once

#include <cstdint>
#include <functional>

#include "longhaul/kernels/kernels.hpp"

namespace longhaul::kernels::nvidia {

struct Gpu {
  at::Device place;
  int multiprocessors = 1;
  std::function<void*()> current_stream;
  int64_t shortest_for_cudnn = 0;         // the span from which attention goes to cuDNN; 0 for never
  int64_t cudnn_version = 0;              // 92000 for 9.20.0
  int64_t most_query_values = INT32_MAX;  // in one call of flash attention
  int64_t score_tile_side = 4096;         // in rows and in keys, where attention is made of matrix products
  bool has_grouped_products = false;      // _grouped_mm is one kernel here, and does not make the host wait
  bool has_fp8 = true;
};

}  // namespace longhaul::kernels::nvidia
