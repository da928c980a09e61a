#include "longhaul/shards/param_store.hpp"

#include <ATen/ops/cat.h>

#include <algorithm>
#include <utility>

namespace longhaul::shards {

ParamStore::ParamStore(const std::vector<UnitSpec>& specs, const StoreGroups& groups, int64_t zero_stage,
                       const at::TensorOptions& options, const kernels::Kernels& kernels)
    : groups_(groups), kernels_(kernels) {
  const auto is_shared_out = [&](const ParamSpec& param) {
    return groups.experts.shards != nullptr && param.owners == Owners::experts;
  };
  banks_.reserve(2 * specs.size());  // so that the units' spans stay valid
  packed_banks_.reserve(2 * specs.size());
  for (const UnitSpec& unit : specs) {
    const auto spec = std::make_shared<const UnitSpec>(unit);
    const size_t first = banks_.size(), first_packed = packed_banks_.size();
    const auto add_banks = [&](const FlatLayout::Holds& holds, const Replicas& replicas) {
      const auto holds_plainly = [&](const ParamSpec& param) { return holds(param) && !param.is_packed(); };
      banks_.emplace_back(units(), spec, holds_plainly, replicas, zero_stage, options);
      if (PackedUnit packed(unit, holds, options); packed.bytes() > 0) {
        packed_banks_.emplace_back(units(), std::move(packed), replicas, zero_stage, options.device());
      }
    };
    add_banks(std::not_fn(is_shared_out), groups.dense);
    if (std::ranges::any_of(unit.params, is_shared_out)) add_banks(is_shared_out, groups.experts);
    units_.push_back({.banks = banks().subspan(first),
                      .packed_banks = packed_banks().subspan(first_packed),
                      .params = unit.params.size()});
  }
}

bool ParamStore::trains(size_t unit) const { return std::ranges::any_of(units_[unit].banks, &Bank::trains); }

void ParamStore::zero_gradients() {
  for (Bank& bank : banks_) bank.zero_gradients();
}

// The calls are the same whichever units a rank uses, and whenever, so all ranks make them in one order.
void ParamStore::share_weights_through(size_t unit) {
  if (groups_.dense.gather_route == nullptr && groups_.experts.gather_route == nullptr) return;
  while (shared_units_ <= unit) {
    for (Bank& bank : units_[shared_units_].banks) bank.for_each_gathering(&Gathering::share);
    if (++shared_units_ == units()) return;
    for (Bank& bank : units_[shared_units_].banks) bank.for_each_gathering(&Gathering::cross);
  }
}

void ParamStore::prefetch(size_t unit) {
  share_weights_through(unit);
  for (Bank& bank : units_[unit].banks) bank.prefetch();
  for (PackedBank& bank : units_[unit].packed_banks) bank.prefetch();
}

nn::Params ParamStore::acquire(size_t unit, Use use) {
  if (use != Use::gradients) prefetch(unit);
  nn::Params params(units_[unit].params);
  for (Bank& bank : units_[unit].banks) bank.acquire(use != Use::gradients, use != Use::weights, params);
  if (use == Use::gradients) return params;
  for (PackedBank& bank : units_[unit].packed_banks) bank.acquire(kernels_, params);
  return params;
}

void ParamStore::release(size_t unit, bool gradients_complete) {
  for (Bank& bank : units_[unit].banks) bank.free_weights();
  for (PackedBank& bank : units_[unit].packed_banks) bank.release();
  for (Bank& bank : units_[unit].banks) {
    if (Relay relay = bank.reduction(gradients_complete); relay.has_legs_left())
      reductions_.push_back(std::move(relay));
  }
  advance_reductions();
}

// The earlier ones go first: they have had one unit's time for their legs, and may hold a whole gradient.
void ParamStore::advance_reductions() {
  for (auto next = reductions_.begin(); next != reductions_.end();) {
    const auto relay = next++;
    relay->advance();
    if (!relay->has_legs_left()) ending_.splice(ending_.end(), reductions_, relay);
  }
}

void ParamStore::publish(Bank& bank) {
  bank.publish();
  shared_units_ = 0;
}

void ParamStore::publish_all() {
  for (PackedBank& bank : packed_banks_) bank.publish();
  for (Bank& bank : banks_) {
    publish(bank);
    bank.publish(bank.frozen_);
  }
}

void ParamStore::publish_starting() {
  for (Bank& bank : banks_) bank.publish(bank.starting_.value());
  shared_units_ = 0;
}

void ParamStore::swap_starting_weights() {
  for (Bank& bank : banks_) std::swap(bank.trained_, bank.starting_.value());
}

void ParamStore::finish_gathering() {
  share_weights_through(units() - 1);
  for (Bank& bank : banks_) bank.for_each_gathering(&Gathering::wait);
  for (PackedBank& bank : packed_banks_) bank.settle();
}

void ParamStore::settle() {
  finish_gathering();
  while (!reductions_.empty()) advance_reductions();
  for (Relay& relay : std::exchange(ending_, {})) relay.finish();
}

void ParamStore::finish_gradients() {
  settle();
  for (const auto& [sharing, holders] : groups_.sharers) sum_shared_gradients(sharing, *holders);
}

// The holders of a part have the same layout and the same shard of it, so their ranges line up.
void ParamStore::sum_shared_gradients(Sharing sharing, comm::Group& holders) {
  if (holders.size() == 1) return;
  std::vector<Tensor> grads;
  for (const Bank& bank : banks_) {
    for (const Range& range :
         bank.layout().ranges(bank.own_range(), [&](const Part& part) { return part.sharing == sharing; })) {
      grads.push_back(range.of(bank.own_gradients()));
    }
  }
  if (grads.empty()) return;
  if (grads.size() == 1) return holders.all_reduce(grads.front()).wait();
  const Tensor together = at::cat(grads);
  holders.all_reduce(together).wait();
  Range range;
  for (const Tensor& grad : grads) {
    range = {range.end(), grad.numel()};
    grad.copy_(range.of(together));
  }
}

bool ParamStore::answers_for(const Part& part) const {
  return std::ranges::none_of(groups_.sharers, [&](const auto& holders) {
    return holders.first == part.sharing && holders.second->rank() > 0;
  });
}

void ParamStore::add_gradient_squares(const kernels::Kernels& kernels, const Tensor& total) const {
  for (const Bank& bank : banks_) {
    const Range shard = bank.shard_range();
    const Tensor grads = bank.own_gradients().narrow(0, shard.first - bank.own_range().first, shard.count);
    for (const Range& range : bank.layout().ranges(shard, [&](const Part& part) { return answers_for(part); })) {
      kernels.add_squares(range.of(grads), total);
    }
  }
}

}  // namespace longhaul::shards
