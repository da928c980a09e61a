#pragma once

#include <cstdint>

#include "kernels/cuda/launches.hpp"

// The passes of the adapters of one input, each with its dropout fused in; see launches.hpp.
namespace longhaul::kernels::nvidia {

constexpr int kMostAdapters = 4;

// These kernels multiply without tensor cores. Above this rank, that costs more than cuBLAS loses by a dropped copy.
constexpr int kHighestFusedRank = 16;

struct Adapters {
  Element element;
  int64_t tokens, channels, first_column;
  int count, rank;
  const int64_t* token_keys;
  uint64_t keys[kMostAdapters];
  uint32_t threshold;
};

struct LoraInner {
  Adapters adapters;
  const void *input, *down;
  float scale;
  void* inner;
};
void enqueue(const Queue& queue, const LoraInner& job);

struct LoraInputGradient {
  Adapters adapters;
  const void *grad_inner, *down;
  void* grad_input;
  bool add;
};
void enqueue(const Queue& queue, const LoraInputGradient& job);

struct LoraDownGradient {
  Adapters adapters;
  const void *grad_inner, *input;
  float* grad_down;
};
void enqueue(const Queue& queue, const LoraDownGradient& job);

}  // namespace longhaul::kernels::nvidia
