#include "longhaul/shards/adamw.hpp"

#include <algorithm>

namespace longhaul::shards {

AdamW::AdamW(ParamStore& store, const kernels::Device& device, bool offload, int64_t piece_values)
    : store_(store), banks_(store.banks()), device_(device), offload_(offload), piece_values_(piece_values) {
  for (const Bank& bank : banks_) {
    const Tensor &weights = bank.own_weights(), &grads = bank.own_gradients();
    const auto zeros = [&] {
      return offload && bank.trains() ? device.host_buffer(grads.sizes(), grads.scalar_type()).zero_()
                                      : grads.new_zeros(grads.sizes());
    };
    const bool weights_serve = !offload && weights.scalar_type() == grads.scalar_type();
    slots_.push_back({weights_serve ? weights : zeros(), zeros(), zeros()});
  }
}

void AdamW::update(const Bank& bank, const Range& range, const Slots& slots, const kernels::AdamStep& step) const {
  const Tensor& weights = bank.own_weights();
  const Range in_unit{.first = bank.own_range().first + range.first, .count = range.count};
  const int64_t decayed = bank.layout().matrices_end() - in_unit.first;
  device_.kernels().adamw(
      {slots[0], slots[1], slots[2], range.of(bank.own_gradients()),
       slots[0].is_same(weights) ? Tensor() : range.of(weights), std::clamp<int64_t>(decayed, 0, range.count)},
      step);
  bank.layout().restore_float32(in_unit, slots[0], range.of(weights));
}

void AdamW::step(const kernels::AdamStep& step, std::span<const std::optional<kernels::AdamStep>> first_units) {
  std::vector<std::optional<kernels::AdamStep>> steps;
  steps.reserve(banks_.size());
  for (const Bank& bank : banks_) steps.push_back(bank.unit() < first_units.size() ? first_units[bank.unit()] : step);
  if (offload_) return step_offloaded(steps);
  for (size_t index = 0; index < banks_.size(); ++index) {
    Bank& bank = banks_[index];
    if (!bank.trains() || !steps[index]) continue;
    update(bank, {.count = bank.own_range().count}, slots_[index], *steps[index]);
    store_.publish(bank);
  }
}

void AdamW::step_offloaded(const std::vector<std::optional<kernels::AdamStep>>& steps) {
  struct Visit {
    size_t bank;
    Range range;
    Slots on_device;
    std::array<kernels::Pending, 3> copies;

    void wait() {
      for (kernels::Pending& copy : copies) copy.wait();
    }
  };
  std::vector<Visit> visits;
  for (size_t bank = 0; bank < banks_.size(); ++bank) {
    const int64_t count = steps[bank] ? banks_[bank].own_range().count : 0;
    for (int64_t first = 0; first < count; first += piece_values_) {
      visits.push_back({.bank = bank, .range = {first, std::min(piece_values_, count - first)}});
    }
  }
  if (visits.empty()) return;  // all of this stage is frozen
  const auto fetch = [&](Visit& visit) {
    for (size_t slot = 0; slot < visit.copies.size(); ++slot) {
      visit.on_device[slot] = banks_[visit.bank].own_gradients().new_empty({visit.range.count});
      visit.copies[slot] = device_.copy(visit.on_device[slot], visit.range.of(slots_[visit.bank][slot]));
    }
  };

  fetch(visits.front());
  for (size_t index = 0; index < visits.size(); ++index) {
    Visit& visit = visits[index];
    if (index + 1 < visits.size()) fetch(visits[index + 1]);
    visit.wait();
    update(banks_[visit.bank], visit.range, visit.on_device, *steps[visit.bank]);
    for (size_t slot = 0; slot < visit.copies.size(); ++slot) {
      visit.copies[slot] =
          device_.copy(visit.range.of(slots_[visit.bank][slot]), std::exchange(visit.on_device[slot], {}));
    }
    if (visit.range.end() == banks_[visit.bank].own_range().count) store_.publish(banks_[visit.bank]);
    if (index > 0) visits[index - 1].wait();  // frees its device memory
  }
  visits.back().wait();
}

}  // namespace longhaul::shards
