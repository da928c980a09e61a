#include "longhaul/state/param_store.hpp"

#include <ATen/ops/cat.h>
#include <ATen/ops/zeros.h>

namespace longhaul::state {

ParamStore::ParamStore(const std::vector<nn::UnitSpec>& specs, const StoreGroups& groups, int64_t zero_stage,
                       const at::TensorOptions& options)
    : groups_(groups), stage_(zero_stage) {
  units_.reserve(specs.size());
  for (const nn::UnitSpec& spec : specs) {
    Unit& unit = units_.emplace_back(Unit{FlatLayout(spec, groups.shards->size())});
    unit.own = stage_ == 0 ? Range{0, unit.layout.size()} : unit.layout.shard(groups.shards->rank());
    const auto allocate = [&](bool sharded, const at::TensorOptions& kind, Tensor& whole) {
      if (sharded) return at::zeros({unit.own.count}, kind);
      whole = at::zeros({unit.layout.size()}, kind);
      return unit.own.of(whole);
    };
    unit.own_weights = allocate(stage_ >= 3, options, unit.weights);
    unit.own_grads = allocate(stage_ >= 2, options.dtype(kernels::wide(unit.own_weights.scalar_type())), unit.grads);
  }
}

void ParamStore::zero_gradients() {
  for (const Unit& unit : units_) (stage_ >= 2 ? unit.own_grads : unit.grads).zero_();
}

void ParamStore::prefetch(size_t index) {
  Unit& unit = units_[index];
  if (unit.weights.defined()) return;
  unit.weights = unit.own_weights.new_empty({unit.layout.size()});
  unit.gathering = groups_.shards->all_gather(unit.weights, unit.own_weights);
}

nn::Params ParamStore::acquire(size_t index, Use use) {
  Unit& unit = units_[index];
  if (use != Use::gradients) {
    prefetch(index);
    unit.gathering.wait();
  }
  unit.has_new_gradients = use != Use::weights;
  if (unit.has_new_gradients && stage_ >= 2) unit.grads = unit.own_grads.new_zeros({unit.layout.size()});
  return unit.layout.views(use != Use::gradients ? unit.weights : Tensor(),
                           unit.has_new_gradients ? unit.grads : Tensor());
}

void ParamStore::release(size_t index, bool gradients_complete) {
  Unit& unit = units_[index];
  comm::Group& shards = *groups_.shards;
  if (stage_ >= 3) unit.weights.reset();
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
    unit.gathering.wait();
    unit.reducing.wait();
  }
}

void ParamStore::finish_gradients() {
  settle();
  for (const nn::Sharing sharing :
       {nn::Sharing::tensor_ranks, nn::Sharing::kv_head_ranks, nn::Sharing::pipeline_ends}) {
    sum_shared_gradients(sharing);
  }
}

// The holders of a part have the same layout and the same shard of it, so their ranges line up.
void ParamStore::sum_shared_gradients(nn::Sharing sharing) {
  comm::Group& holders = *groups_.sharers[static_cast<size_t>(sharing)];
  if (holders.size() == 1) return;
  std::vector<Tensor> grads;
  for (const Unit& unit : units_) {
    for (const Range& range :
         unit.layout.ranges(unit.own, [&](const nn::Part& part) { return part.sharing == sharing; })) {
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

bool ParamStore::answers_for(const nn::Part& part) const {
  const comm::Group* holders = groups_.sharers[static_cast<size_t>(part.sharing)];
  return holders == nullptr || holders->rank() == 0;
}

void ParamStore::add_gradient_squares(const kernels::Kernels& kernels, const Tensor& total) const {
  for (size_t index = 0; index < units_.size(); ++index) {
    const Unit& unit = units_[index];
    const Range shard = shard_range(index);
    const Tensor grads = unit.own_grads.narrow(0, shard.first - unit.own.first, shard.count);
    for (const Range& range : unit.layout.ranges(shard, [&](const nn::Part& part) { return answers_for(part); })) {
      kernels.add_squares(range.of(grads), total);
    }
  }
}

void ParamStore::publish(size_t index) {
  Unit& unit = units_[index];
  if (stage_ == 1 || stage_ == 2) unit.gathering = groups_.shards->all_gather(unit.weights, unit.own_weights);
}

}  // namespace longhaul::state
