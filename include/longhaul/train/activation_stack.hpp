#pragma once

#include <vector>

#include "longhaul/kernels/device.hpp"
#include "longhaul/nn/tape.hpp"

namespace longhaul::train {

// What a micro-batch's layers saved, last in, first out. With `offload` it waits in host memory: a layer's activations
// leave during the next layer's forward pass, and return during that layer's backward pass.
class ActivationStack {
 public:
  ActivationStack(const kernels::Device& device, bool offload) : device_(device), offload_(offload) {}

  void push(nn::Tapes saved);
  nn::Tapes pop();

 private:
  struct Entry {
    nn::Tapes saved;
    bool on_host = false;
    std::vector<kernels::Pending> copies;

    void wait();
  };

  void move(Entry& entry, bool to_host) const;

  const kernels::Device& device_;
  bool offload_;
  std::vector<Entry> entries_;
};

}  // namespace longhaul::train
