#include "longhaul/shards/packed_bank.hpp"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <utility>
#include <vector>

#include "longhaul/base/arithmetic.hpp"

namespace longhaul::shards {

PackedBank::PackedBank(size_t unit, PackedUnit packed, const Replicas& replicas, int64_t zero_stage, at::Device place)
    : packed_(std::move(packed)),
      replicas_(replicas),
      is_sharded_(zero_stage >= 3 && replicas.shards->size() > 1),
      loader_(static_cast<int>(unit) % replicas.shards->size()),
      shard_bytes_(round_up(divide_up(packed_.bytes(), replicas.shards->size()), PackedLayout::kAlignment)) {
  const at::TensorOptions bytes = at::device(place).dtype(at::kByte);
  if (!is_sharded_) whole_ = at::empty({whole_bytes()}, bytes);
  own_ = is_sharded_ ? at::empty({shard_bytes_}, bytes) : shard_of(whole_, replicas.shards->rank());
}

uint64_t PackedBank::load(const weights::Source& source, const std::function<bool(const Part&)>& counts) {
  if (replicas_.shards->rank() != loader_) return 0;
  const Tensor host = whole_.defined() && whole_.is_cpu() ? whole_.zero_() : at::zeros({whole_bytes()}, at::kByte);
  const uint64_t digest = packed_.read(source, host, counts);
  if (is_sharded_) {
    loaded_ = host;
  } else {
    whole_.copy_(host);
  }
  return digest;
}

void PackedBank::publish() {
  comm::Group& shards = *replicas_.shards;
  if (shards.size() == 1) return;
  if (shards.rank() == loader_) {
    const Tensor whole = is_sharded_ ? std::exchange(loaded_, {}).to(own_.device()) : whole_;
    std::vector<comm::Message> sends;
    for (int rank = 0; rank < shards.size(); ++rank) {
      if (rank != loader_) sends.push_back({.peer = rank, .tensor = shard_of(whole, rank)});
    }
    if (is_sharded_) own_.copy_(shard_of(whole, loader_));
    shards.exchange(sends, {}).wait();
  } else {
    shards.exchange({}, {{.peer = loader_, .tensor = own_}}).wait();
  }
  gathering_.publish(replicas_, whole_, own_);
  gathering_.wait();
}

void PackedBank::prefetch() {
  if (whole_.defined()) return;
  whole_ = own_.new_empty({whole_bytes()});
  gathering_.fetch(replicas_, whole_, own_);
}

void PackedBank::acquire(const kernels::Kernels& kernels, nn::Params& params) {
  gathering_.wait();
  packed_.expand(kernels, whole_, params);
}

void PackedBank::release() {
  if (is_sharded_) whole_.reset();
}

}  // namespace longhaul::shards
