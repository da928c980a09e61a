#pragma once

#include "longhaul/comm/group.hpp"
#include "longhaul/nn/context.hpp"

namespace longhaul::parallel {

class GroupSplit final : public nn::TensorSplit {
 public:
  explicit GroupSplit(comm::Group& group) : group_(group) {}

  int rank() const override { return group_.rank(); }
  int size() const override { return group_.size(); }

  at::Tensor gather(const at::Tensor& slice) const override {
    if (size() == 1) return slice;
    at::Tensor whole = slice.new_empty({slice.size(0) * size(), slice.size(1)});
    group_.all_gather(whole, slice).wait();
    return whole;
  }

  at::Tensor scatter_sum(const at::Tensor& partial) const override {
    if (size() == 1) return partial;
    at::Tensor slice = partial.new_empty({partial.size(0) / size(), partial.size(1)});
    group_.reduce_scatter(slice, partial).wait();
    return slice;
  }

 private:
  comm::Group& group_;
};

}  // namespace longhaul::parallel
