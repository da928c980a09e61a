#pragma once

#include <array>
#include <optional>
#include <set>
#include <string>

#include "longhaul/kernels/compare.hpp"

#include "kernels/cuda/attention_calls.hpp"

namespace longhaul::kernels::nvidia {

// cuDNN's attention over one dense block. It picks its kernel by the counts and the size of the heads, so it is used
// only where those have passed a comparison, and never again once it has failed: LibTorch would crash on a second call
// with a shape that it could not plan.
class CudnnAttention {
 public:
  // The shortest span that is worth it; 0 turns it off.
  CudnnAttention(int64_t shortest, int64_t version) : shortest_(shortest), version_(version) {}

  // Compares the bfloat16 attention of `kernels`, which calls this, with the reference's. The host waits.
  // Nothing if it would not be used at these sizes.
  std::optional<Comparison> check(const Kernels& kernels, at::Device place, ComparedSizes sizes);

  int64_t calls() const { return calls_; }
  void allow(bool allowed) { is_allowed_ = allowed; }

  CudnnLengths lengths(const Qkv& qkv) const;

  // Empty if it fails, or has failed before.
  std::optional<Attended> forward(const Qkv& qkv, bool causal);
  std::optional<Qkv> backward(const Tensor& grad_out, const Qkv& qkv, const Attended& result, bool causal);

 private:
  template <class Call>
  auto attempt(const Call& call) -> std::optional<decltype(call())>;
  void give_up(const std::string& reason);
  std::string name() const;

  int64_t shortest_, version_, calls_ = 0;
  std::set<std::array<int64_t, 3>> shapes_;  // query heads, key/value heads, head size
  bool is_allowed_ = true;
};

}  // namespace longhaul::kernels::nvidia
