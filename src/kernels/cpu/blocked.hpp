#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "kernels/cpu/simd/routines.hpp"

// Whole operations, cut into blocks that the threads take as they come free. The order of every sum depends on the
// shapes alone, so neither the number of threads nor their timing changes a bit.
namespace longhaul::kernels::blocked {

struct Spans {
  std::span<const int32_t> query_offsets, key_offsets;
  int64_t kv_heads = 0;
};

void attend(const simd::Routines& routines, const simd::Attention& call, const Spans& spans);
void attend_backward(const simd::Routines& routines, const simd::Attention& call, const Spans& spans);

// No size may be 0.
void multiply(const simd::Routines& routines, const simd::Product& product);

// [spans,H,Dk,columns], for the first so many spans.
struct DeltaStates {
  float* data = nullptr;
  int64_t spans = 0;
};

// See simd::DeltaSpan.
struct DeltaWork {
  std::span<const int64_t> offsets;
  int64_t key_heads = 0;
  DeltaStates states, grad_ends, grad_states;
  std::function<float*(int64_t values)> allocate;  // for trails and waypoints; empty where none are needed
};

// Runs one of the routines on every span and key head.
void run_delta_rule(void (*routine)(const simd::DeltaRule&, const simd::DeltaSpan&), const simd::DeltaRule& call,
                    const DeltaWork& work);

}  // namespace longhaul::kernels::blocked
