#pragma once

#include <vector>

#include "longhaul/comm/group.hpp"
#include "longhaul/nn/context.hpp"

namespace longhaul::parallel {

// Sliding-window attention over the ring's chunks. Each rank fetches just the keys that its queries see, from whichever
// ranks hold them, and makes one call of the kernel.
class Halo {
 public:
  Halo(comm::Group& group, const kernels::Device& device, const std::vector<int32_t>& spans,
       const std::vector<int32_t>& shared, int64_t window);

  kernels::Attended forward(const kernels::Qkv& qkv) const;
  kernels::Qkv backward(const at::Tensor& grad_out, const nn::AttentionSaved& saved) const;

 private:
  kernels::Qkv with_fetched_keys(const kernels::Qkv& qkv) const;

  comm::Group& group_;
  const kernels::Kernels& kernels_;
  kernels::AttentionMask mask_;
  at::Tensor sent_, placed_;  // the HaloPlan's lists, end to end
  std::vector<int64_t> sent_counts_, placed_counts_;
};

}  // namespace longhaul::parallel
