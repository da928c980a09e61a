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
  if (stage_ == 1 || stage_ == 2) gather(trained_);
}

void Bank::publish_frozen() {
  if (stage_ < 3 && replicas_.shards->size() > 1) gather(frozen_);
}

void Bank::publish_starting() {
  if (stage_ < 3 && replicas_.shards->size() > 1) gather(*starting_);
}

void Bank::keep_starting_weights(const Tensor& shard) {
  Weights& kept = starting_.emplace(Weights{.layout = layout()});
  if (stage_ < 3) kept.whole = trained_.own.new_empty({layout().size()});
  kept.own = stage_ < 3 ? shard_range().of(kept.whole) : trained_.own.new_empty(shard.sizes());
  layout().restore_float32(shard_range(), shard, kept.own.copy_(shard));
}

void Bank::zero_gradients() { (stage_ >= 2 ? own_grads_ : grads_).zero_(); }

void Bank::gather(Weights& weights) const {
  comm::Group& shards = replicas_.gathers != nullptr ? *replicas_.gathers : *replicas_.shards;
  if (weights.layout.size() > 0) weights.gathering = shards.all_gather(weights.whole, weights.own);
}

void Bank::prefetch() {
  for (Weights* weights : {&trained_, &frozen_}) {
    if (weights->whole.defined()) continue;
    weights->whole = weights->own.new_empty({weights->layout.size()});
    gather(*weights);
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

void Bank::start_reduction(bool gradients_complete) {
  comm::Group& shards = *replicas_.shards;
  if (!has_new_gradients_ || shards.size() == 1) return;
  if (stage_ >= 2) {
    const Tensor whole = std::exchange(grads_, {});
    reduced_ = own_.of(whole);
    reducing_ = shards.reduce_scatter(reduced_, whole);
  } else if (gradients_complete) {
    reducing_ = stage_ == 0 ? shards.all_reduce(grads_) : shards.reduce_scatter(own_grads_, grads_);
  }
}

void Bank::add_reduction() {
  if (!reduced_.defined()) return;
  reducing_.wait();
  own_grads_.add_(std::exchange(reduced_, {}));
}

void Bank::settle() {
  add_reduction();
  trained_.gathering.wait();
  frozen_.gathering.wait();
  if (starting_) starting_->gathering.wait();
  reducing_.wait();
}

}  // namespace longhaul::shards
