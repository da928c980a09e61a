#include "longhaul/train/activation_stack.hpp"

#include <ATen/ops/empty.h>

#include <algorithm>

namespace longhaul::train {

using at::Tensor;

namespace {

std::vector<Tensor*> saved_tensors(nn::Tapes& tapes) {
  std::vector<Tensor*> places;
  for (nn::Tape& tape : tapes) {
    for (Tensor& slot : tape.slots()) {
      if (slot.defined()) places.push_back(&slot);
    }
  }
  return places;
}

}  // namespace

void ActivationStack::Entry::wait() {
  for (kernels::Pending& copy : copies) copy.wait();
  copies.clear();
}

void ActivationStack::move(Entry& entry, bool to_host) const {
  if (entry.on_host == to_host) return;
  entry.wait();
  entry.on_host = to_host;
  std::vector<std::pair<Tensor, Tensor>> moved;  // one tensor may be saved under two names
  for (Tensor* place : saved_tensors(entry.saved)) {
    auto twin = std::ranges::find_if(moved, [&](const auto& pair) { return pair.first.is_same(*place); });
    if (twin == moved.end()) {
      const Tensor to = to_host ? device_.host_buffer(place->sizes(), place->scalar_type())
                                : at::empty(place->sizes(), place->options().device(device_.place()));
      entry.copies.push_back(device_.copy(to, place->contiguous()));
      twin = moved.emplace(moved.end(), *place, to);
    }
    *place = twin->second;
  }
}

void ActivationStack::push(nn::Tapes saved) {
  if (!entries_.empty()) entries_.back().wait();  // frees the layer before
  entries_.push_back({std::move(saved)});
  if (offload_) move(entries_.back(), true);
}

nn::Tapes ActivationStack::pop() {
  Entry entry = std::move(entries_.back());
  entries_.pop_back();
  move(entry, false);
  if (!entries_.empty()) move(entries_.back(), false);
  entry.wait();
  return std::move(entry.saved);
}

}  // namespace longhaul::train
