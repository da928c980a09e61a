#pragma once

#include <optional>
#include <set>
#include <string>

#include "longhaul/kernels/compare.hpp"

#include "kernels/cuda/attention_calls.hpp"

namespace longhaul::kernels::nvidia {

// cuDNN's attention over one dense block. It is used only at head sizes where it has passed a comparison, and never
// again once it has failed: LibTorch would crash on a second call with a shape that it could not plan.
class CudnnAttention {
 public:
  // The shortest span that is worth it; 0 turns it off.
  explicit CudnnAttention(int64_t shortest) : shortest_(shortest) {}

  // Compares the bfloat16 attention of `kernels`, which calls this, with the reference's. The host waits.
  void check(const Kernels& kernels, at::Device place, ComparedSizes sizes);

  CudnnLengths lengths(const Qkv& qkv) const;

  // Empty if it fails, or has failed before.
  std::optional<Attended> forward(const Qkv& qkv, bool causal);
  std::optional<Qkv> backward(const Tensor& grad_out, const Qkv& qkv, const Attended& result, bool causal);

 private:
  template <class Call>
  auto attempt(const Call& call) -> std::optional<decltype(call())>;
  void give_up(const std::string& reason);

  int64_t shortest_;
  std::set<int64_t> head_sizes_;
  bool checking_ = false;
};

}  // namespace longhaul::kernels::nvidia
