#pragma once

#include "longhaul/shards/bank.hpp"
#include "longhaul/shards/packed_unit.hpp"

namespace longhaul::shards {

// Those packed parameters of a unit that the same ranks hold. ZeRO-3 shards and gathers their bytes as they are.
//
// Quantizing takes whole matrices. So that the files are still read once, the replicas take turns to load a whole unit.
class PackedBank {
 public:
  PackedBank(size_t unit, PackedUnit packed, const Replicas& replicas, int64_t zero_stage, at::Device place);

  // Does not communicate, and does nothing unless this rank has the turn. See PackedUnit::read.
  uint64_t load(const weights::Source& source, const std::function<bool(const Part&)>& counts);

  // Hands out what was loaded.
  void publish();

  void prefetch();
  void acquire(const kernels::Kernels& kernels, nn::Params& params);
  void release();
  void settle() { gathering_.wait(); }

 private:
  Tensor shard_of(const Tensor& whole, int rank) const { return whole.narrow(0, rank * shard_bytes_, shard_bytes_); }
  int64_t whole_bytes() const { return shard_bytes_ * replicas_.shards->size(); }

  PackedUnit packed_;
  Replicas replicas_;
  bool is_sharded_;
  int loader_;
  int64_t shard_bytes_;
  Tensor whole_, own_;  // the first, if it is sharded, only while in use
  Tensor loaded_;       // on the host, if it is sharded, until it is handed out
  Gathering gathering_;
};

}  // namespace longhaul::shards
