#include "longhaul/shards/param_store.hpp"

#include <ATen/ops/cat.h>
#include <ATen/ops/zeros.h>

#include <algorithm>

namespace longhaul::shards {

ParamStore::ParamStore(const std::vector<UnitSpec>& specs, const StoreGroups& groups, int64_t zero_stage,
                       const at::TensorOptions& options)
    : groups_(groups), stage_(zero_stage) {
  units_.reserve(specs.size());
  for (const UnitSpec& spec : specs) {
    const int shards = groups.shards->size();
    Unit& unit = units_.emplace_back(Unit{{FlatLayout(spec, shards, true)}, {FlatLayout(spec, shards, false)}});
    const size_t index = units_.size() - 1;
    const int64_t size = layout(index).size();
    unit.own = stage_ == 0 ? Range{0, size} : shard_range(index);
    const auto allocate = [](bool sharded, const at::TensorOptions& kind, const Range& own, int64_t all,
                             Tensor& whole) {
      if (sharded) return at::zeros({own.count}, kind);
      whole = at::zeros({all}, kind);
      return own.of(whole);
    };
    unit.trained.own = allocate(stage_ >= 3, options, unit.own, size, unit.trained.whole);
    unit.frozen.own = allocate(stage_ >= 3, options, frozen_range(index), unit.frozen.layout.size(), unit.frozen.whole);
    unit.own_grads =
        allocate(stage_ >= 2, options.dtype(kernels::wide(unit.trained.own.scalar_type())), unit.own, size, unit.grads);
  }
}

void ParamStore::zero_gradients() {
  for (const Unit& unit : units_) (stage_ >= 2 ? unit.own_grads : unit.grads).zero_();
}

void ParamStore::gather(Weights& weights) {
  comm::Group& shards = groups_.gathers != nullptr ? *groups_.gathers : *groups_.shards;
  if (weights.layout.size() > 0) weights.gathering = shards.all_gather(weights.whole, weights.own);
}

void ParamStore::prefetch(size_t index) {
  for (Weights* weights : {&units_[index].trained, &units_[index].frozen}) {
    if (weights->whole.defined()) continue;
    weights->whole = weights->own.new_empty({weights->layout.size()});
    gather(*weights);
  }
}

nn::Params ParamStore::acquire(size_t index, Use use) {
  Unit& unit = units_[index];
  const bool with_weights = use != Use::gradients;
  if (with_weights) {
    prefetch(index);
    unit.trained.gathering.wait();
    unit.frozen.gathering.wait();
  }
  unit.has_new_gradients = use != Use::weights && trains(index);
  if (unit.has_new_gradients && stage_ >= 2) unit.grads = unit.own_grads.new_zeros({layout(index).size()});
  nn::Params params =
      layout(index).views(with_weights ? unit.trained.whole : Tensor(), unit.has_new_gradients ? unit.grads : Tensor());
  const nn::Params frozen = unit.frozen.layout.views(with_weights ? unit.frozen.whole : Tensor(), {});
  for (size_t id = 0; id < params.size(); ++id) {
    if (frozen[id].value.defined()) params[id] = frozen[id];
  }
  return params;
}

void ParamStore::release(size_t index, bool gradients_complete) {
  Unit& unit = units_[index];
  comm::Group& shards = *groups_.shards;
  if (stage_ >= 3) {
    unit.trained.whole.reset();
    unit.frozen.whole.reset();
  }
  finish_reduction();  // it has had one unit's time, and holds a whole gradient
  if (!unit.has_new_gradients) return;
  if (stage_ >= 2) {
    const Tensor whole = std::exchange(unit.grads, {}), sum = unit.own.of(whole);
    reduction_ = Reduction{index, sum, shards.reduce_scatter(sum, whole)};
  } else if (gradients_complete && shards.size() > 1) {
    unit.reducing = stage_ == 0 ? shards.all_reduce(unit.grads) : shards.reduce_scatter(unit.own_grads, unit.grads);
  }
}

void ParamStore::finish_reduction() {
  if (!reduction_) return;
  reduction_->pending.wait();
  units_[reduction_->unit].own_grads.add_(reduction_->sum);
  reduction_.reset();
}

void ParamStore::settle() {
  finish_reduction();
  for (Unit& unit : units_) {
    unit.trained.gathering.wait();
    unit.frozen.gathering.wait();
    unit.reducing.wait();
  }
}

void ParamStore::finish_gradients() {
  settle();
  for (const auto& [sharing, holders] : groups_.sharers) sum_shared_gradients(sharing, *holders);
}

// The holders of a part have the same layout and the same shard of it, so their ranges line up.
void ParamStore::sum_shared_gradients(Sharing sharing, comm::Group& holders) {
  if (holders.size() == 1) return;
  std::vector<Tensor> grads;
  for (const Unit& unit : units_) {
    for (const Range& range :
         unit.trained.layout.ranges(unit.own, [&](const Part& part) { return part.sharing == sharing; })) {
      grads.push_back(range.of(unit.own_grads));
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

Range ParamStore::saved_range(size_t unit) const {
  constexpr int kMostWriters = 8;
  const int rank = groups_.shards->rank(), ranks = groups_.shards->size();
  const int shards_each = stage_ == 0 ? (ranks + kMostWriters - 1) / kMostWriters : 1;
  const Range own = shard_range(unit);
  if (rank % shards_each != 0) return {own.first, 0};
  const Range last = layout(unit).shard(std::min(ranks, rank + shards_each) - 1);
  return {own.first, last.first + last.count - own.first};
}

bool ParamStore::answers_for(const Part& part) const {
  return std::ranges::none_of(groups_.sharers, [&](const auto& holders) {
    return holders.first == part.sharing && holders.second->rank() > 0;
  });
}

void ParamStore::add_gradient_squares(const kernels::Kernels& kernels, const Tensor& total) const {
  for (size_t index = 0; index < units_.size(); ++index) {
    const Unit& unit = units_[index];
    const Range shard = shard_range(index);
    const Tensor grads = unit.own_grads.narrow(0, shard.first - unit.own.first, shard.count);
    for (const Range& range : unit.trained.layout.ranges(shard, [&](const Part& part) { return answers_for(part); })) {
      kernels.add_squares(range.of(grads), total);
    }
  }
}

void ParamStore::publish(size_t index) {
  if (stage_ == 1 || stage_ == 2) gather(units_[index].trained);
}

void ParamStore::publish_frozen(size_t index) {
  if (stage_ < 3 && groups_.shards->size() > 1) gather(units_[index].frozen);
}

}  // namespace longhaul::shards
