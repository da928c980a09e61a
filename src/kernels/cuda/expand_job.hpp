#pragma once

#include "kernels/cuda/launches.hpp"
#include "kernels/packed_values.hpp"

// The launch that expands quantized weights; see launches.hpp.
namespace longhaul::kernels::nvidia {

struct Expansion {
  Element element;
  int64_t count;
  PackedValues packed;
  void* out;
};
void enqueue(const Queue& queue, const Expansion& job);

}  // namespace longhaul::kernels::nvidia
