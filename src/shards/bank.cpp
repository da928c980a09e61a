#include "longhaul/shards/bank.hpp"

#include <ATen/ops/zeros.h>

#include <algorithm>
#include <utility>

namespace longhaul::shards {

Bank::Bank(size_t unit, const std::shared_ptr<const UnitSpec>& spec, const FlatLayout::Holds& holds,
           const Replicas& replicas, int64_t zero_stage, const at::TensorOptions& options)
    : unit_(unit),
      replicas_(replicas),
      stage_(replicas.shards->size() > 1 ? zero_stage : 0),  // alone, a higher stage would only add copies
      trained_{.layout = {spec, replicas.shards->size(),
                          [&](const ParamSpec& param) { return param.trains && holds(param); }}},
      frozen_{.layout = {spec, replicas.shards->size(),
                         [&](const ParamSpec& param) { return !param.trains && holds(param); }}},
      own_(stage_ == 0 ? Range{.count = layout().size()} : shard_range()) {
  const auto allocate = [](bool sharded, const at::TensorOptions& kind, const Range& own, int64_t all, Tensor& whole) {
    if (sharded) return at::zeros({own.count}, kind);
    whole = at::zeros({all}, kind);
    return own.of(whole);
  };
  trained_.own = allocate(stage_ >= 3, options, own_, layout().size(), trained_.whole);
  frozen_.own = allocate(stage_ >= 3, options, frozen_range(), frozen_layout().size(), frozen_.whole);
  own_grads_ =
      allocate(stage_ >= 2, options.dtype(kernels::wide(trained_.own.scalar_type())), own_, layout().size(), grads_);
  reduction_ = Reduction(replicas, stage_, own_grads_, trained_.own.scalar_type());
}

Range Bank::saved_range() const {
  constexpr int kMostWriters = 8;
  const int rank = replicas_.shards->rank(), ranks = replicas_.shards->size();
  const int shards_each = stage_ == 0 ? (ranks + kMostWriters - 1) / kMostWriters : 1;
  const Range own = shard_range();
  if (rank % shards_each != 0) return {.first = own.first};
  return {.first = own.first, .count = layout().shard(std::min(ranks, rank + shards_each) - 1).end() - own.first};
}

void Bank::publish() {
  if (stage_ > 0) publish(trained_);
}

void Bank::keep_starting_weights(const Tensor& shard) {
  Weights& kept = starting_.emplace(Weights{.layout = layout()});
  if (stage_ < 3) kept.whole = trained_.own.new_empty({layout().size()});
  kept.own = stage_ < 3 ? shard_range().of(kept.whole) : trained_.own.new_empty(shard.sizes());
  layout().restore_float32(shard_range(), shard, kept.own.copy_(shard));
}

void Bank::zero_gradients() {
  (stage_ >= 2 ? own_grads_ : grads_).zero_();
  reduction_.clear();
}

void Bank::publish(Weights& weights) const {
  weights.gathering.publish(replicas_, stage_ < 3 ? weights.whole : Tensor(), weights.own);
}

void Bank::for_each_gathering(void (Gathering::*call)()) {
  (trained_.gathering.*call)();
  (frozen_.gathering.*call)();
  if (starting_) (starting_->gathering.*call)();
}

void Bank::prefetch() {
  for (Weights* weights : {&trained_, &frozen_}) {
    if (weights->whole.defined()) continue;
    weights->whole = weights->own.new_empty({weights->layout.size()});
    weights->gathering.fetch(replicas_, weights->whole, weights->own);
  }
}

void Bank::acquire(bool with_weights, bool with_gradients, nn::Params& params) {
  if (with_weights) {
    trained_.gathering.wait();
    frozen_.gathering.wait();
  }
  has_new_gradients_ = with_gradients && trains();
  if (has_new_gradients_ && stage_ >= 2) grads_ = own_grads_.new_zeros({layout().size()});
  layout().view(with_weights ? trained_.whole : Tensor(), has_new_gradients_ ? grads_ : Tensor(), params);
  frozen_layout().view(with_weights ? frozen_.whole : Tensor(), {}, params);
}

void Bank::free_weights() {
  if (stage_ < 3) return;
  trained_.whole.reset();
  frozen_.whole.reset();
}

Relay Bank::reduction(bool gradients_complete) {
  if (!std::exchange(has_new_gradients_, false)) return {};
  return reduction_.of(stage_ >= 2 ? std::exchange(grads_, {}) : grads_, gradients_complete);
}

}  // namespace longhaul::shards
