#include "longhaul/shards/adamw.hpp"

#include <algorithm>

namespace longhaul::shards {

AdamW::AdamW(ParamStore& store, const kernels::Device& device, bool offload, int64_t piece_values)
    : store_(store), device_(device), offload_(offload), piece_values_(piece_values) {
  for (size_t unit = 0; unit < store.units(); ++unit) {
    const Tensor &weights = store.own_weights(unit), &grads = store.own_gradients(unit);
    const auto zeros = [&] {
      return offload && store.trains(unit) ? device.host_buffer(grads.sizes(), grads.scalar_type()).zero_()
                                           : grads.new_zeros(grads.sizes());
    };
    const bool weights_serve = !offload && weights.scalar_type() == grads.scalar_type();
    slots_.push_back({weights_serve ? weights : zeros(), zeros(), zeros()});
  }
}

void AdamW::update(size_t unit, const Range& range, const Slots& slots, const kernels::AdamStep& step) const {
  const Tensor& weights = store_.own_weights(unit);
  const Range in_unit{.first = store_.own_range(unit).first + range.first, .count = range.count};
  const int64_t decayed = store_.layout(unit).matrices_end() - in_unit.first;
  device_.kernels().adamw(
      {slots[0], slots[1], slots[2], range.of(store_.own_gradients(unit)),
       slots[0].is_same(weights) ? Tensor() : range.of(weights), std::clamp<int64_t>(decayed, 0, range.count)},
      step);
  store_.layout(unit).restore_float32(in_unit, slots[0], range.of(weights));
}

void AdamW::step(const kernels::AdamStep& step) {
  if (offload_) return step_offloaded(step);
  for (size_t unit = 0; unit < slots_.size(); ++unit) {
    if (!store_.trains(unit)) continue;
    update(unit, {0, store_.own_range(unit).count}, slots_[unit], step);
    store_.publish(unit);
  }
}

void AdamW::step_offloaded(const kernels::AdamStep& step) {
  struct Visit {
    size_t unit;
    Range range;
    Slots on_device;
    std::array<kernels::Pending, 3> copies;

    void wait() {
      for (kernels::Pending& copy : copies) copy.wait();
    }
  };
  std::vector<Visit> visits;
  for (size_t unit = 0; unit < slots_.size(); ++unit) {
    const int64_t count = store_.own_range(unit).count;
    for (int64_t first = 0; first < count; first += piece_values_) {
      visits.push_back({unit, {first, std::min(piece_values_, count - first)}});
    }
  }
  if (visits.empty()) return;  // all of this stage is frozen
  const auto fetch = [&](Visit& visit) {
    for (size_t slot = 0; slot < visit.copies.size(); ++slot) {
      visit.on_device[slot] = store_.own_gradients(visit.unit).new_empty({visit.range.count});
      visit.copies[slot] = device_.copy(visit.on_device[slot], visit.range.of(slots_[visit.unit][slot]));
    }
  };

  fetch(visits.front());
  for (size_t index = 0; index < visits.size(); ++index) {
    Visit& visit = visits[index];
    if (index + 1 < visits.size()) fetch(visits[index + 1]);
    visit.wait();
    update(visit.unit, visit.range, visit.on_device, step);
    for (size_t slot = 0; slot < visit.copies.size(); ++slot) {
      visit.copies[slot] =
          device_.copy(visit.range.of(slots_[visit.unit][slot]), std::exchange(visit.on_device[slot], {}));
    }
    if (visit.range.end() == store_.own_range(visit.unit).count) store_.publish(visit.unit);
    if (index > 0) visits[index - 1].wait();  // frees its device memory
  }
  visits.back().wait();
}

}  // namespace longhaul::shards
