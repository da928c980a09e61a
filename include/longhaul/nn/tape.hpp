#pragma once

#include <ATen/core/Tensor.h>

#include <utility>
#include <vector>

#include "longhaul/arch/cost.hpp"

namespace longhaul::nn {

// What an op saves of one micro-batch for its backward pass, in slots that it numbers. Each tensor is offered with the
// least level of keeping that retains it. What a tape lacks, the backward pass recomputes.
class Tape {
 public:
  explicit Tape(Keep level) : level_(level) {}

  bool keeps(Keep from) const { return level_ >= from; }
  void keep_everything() { level_ = Keep::everything; }

  void offer(size_t slot, const at::Tensor& tensor, Keep from) {
    if (!keeps(from)) return;
    if (slot >= slots_.size()) slots_.resize(slot + 1);
    slots_[slot] = tensor;
  }

  // Undefined if it is not there. Taking a tensor lets it be freed once it has been used.
  at::Tensor read(size_t slot) const { return slot < slots_.size() ? slots_[slot] : at::Tensor(); }
  at::Tensor take(size_t slot) { return slot < slots_.size() ? std::exchange(slots_[slot], {}) : at::Tensor(); }

  std::vector<at::Tensor>& slots() { return slots_; }

  // What the host had to wait for. It is always kept, and stays on the host.
  std::vector<int64_t>& counts() { return counts_; }

 private:
  Keep level_;
  std::vector<at::Tensor> slots_;
  std::vector<int64_t> counts_;
};

// One layer's tapes. The caller owns them, so several micro-batches can be in flight and the tensors can be moved to
// the host.
using Tapes = std::vector<Tape>;

}  // namespace longhaul::nn
