#include "longhaul/shards/stored_state.hpp"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include "longhaul/base/progress.hpp"
#include "longhaul/checkpoint/weights_digest.hpp"
#include "longhaul/cluster/agree.hpp"

namespace longhaul::shards {
namespace {

using checkpoint::Slot;
using weights::Source;

std::vector<Slot> slots(bool with_moments) {
  if (with_moments) return {Slot::weight, Slot::first_moment, Slot::second_moment};
  return {Slot::weight};
}

void read_piece(const Source& source, const Piece& piece, Slot slot, const Tensor& flat) {
  const Tensor place = piece.of(flat);
  const Tensor values = place.is_contiguous() ? place : at::empty(place.sizes(), at::kFloat);
  source.read(*piece.part, slot, piece.box, values.data_ptr<float>());
  if (!values.is_same(place)) place.copy_(values);
}

// Adds to `digest` what this rank answers for of all that is read.
Source digested(const Source& source, const ParamStore& store, checkpoint::WeightsDigest& digest) {
  return {false, [&](const Part& part, Slot slot, const Box& box, float* out) {
            source.read(part, slot, box, out);
            if (store.answers_for(part)) digest.add(part.tensor, box, out);
          }};
}

std::shared_ptr<const float> host_values(const Tensor& view) {
  const auto owner = std::make_shared<Tensor>(view.to(at::kCPU).contiguous());
  return {owner, owner->data_ptr<float>()};
}

}  // namespace

void load_state(const Source& source, const ParamStore& store, const AdamW& optimizer) {
  log::Progress progress("loading the weights", "part", std::ssize(store.banks()));
  for (size_t index = 0; index < store.banks().size(); ++index) {
    const Bank& bank = store.banks()[index];
    for (const Slot slot : slots(source.has_moments)) {
      cluster::throw_if_stopping();
      const Tensor& target = optimizer.slot(index, slot);
      const Tensor host = target.is_cpu() ? target : at::zeros(target.sizes(), at::kFloat);
      for (const Piece& piece : bank.layout().pieces(bank.own_range())) read_piece(source, piece, slot, host);
      target.copy_(host);
    }
    const Tensor& master = optimizer.slot(index, Slot::weight);
    bank.own_weights().copy_(master);
    bank.layout().restore_float32(bank.own_range(), master, bank.own_weights());
    progress.add(1);
  }
}

uint64_t load_frozen(const Source& source, ParamStore& store) {
  checkpoint::WeightsDigest digest;
  const Source digesting = digested(source, store, digest);
  log::Progress progress("loading the frozen weights", "part",
                         std::ssize(store.banks()) + std::ssize(store.packed_banks()));
  for (const Bank& bank : store.banks()) {
    cluster::throw_if_stopping();
    const Tensor& target = bank.frozen_weights();
    const bool serves = target.is_cpu() && target.scalar_type() == at::kFloat;
    const Tensor host = serves ? target : at::zeros(target.sizes(), at::kFloat);
    for (const Piece& piece : bank.frozen_layout().pieces(bank.frozen_range()))
      read_piece(digesting, piece, Slot::weight, host);
    target.copy_(host);
    bank.frozen_layout().restore_float32(bank.frozen_range(), host, target);
    progress.add(1);
  }
  for (PackedBank& bank : store.packed_banks()) {
    digest.sum += bank.load(source, std::bind_front(&ParamStore::answers_for, &store));
    progress.add(1);
  }
  return digest.sum;
}

uint64_t load_starting(const Source& source, ParamStore& store) {
  checkpoint::WeightsDigest digest;
  const Source digesting = digested(source, store, digest);
  log::Progress progress("loading the starting weights", "part", std::ssize(store.banks()));
  for (Bank& bank : store.banks()) {
    cluster::throw_if_stopping();
    const Tensor host = at::zeros({bank.shard_range().count}, at::kFloat);
    for (const Piece& piece : bank.layout().pieces(bank.shard_range()))
      read_piece(digesting, piece, Slot::weight, host);
    bank.keep_starting_weights(host);
    progress.add(1);
  }
  return digest.sum;
}

int64_t SavedShare::bytes(bool with_moments) const {
  int64_t values = 0;
  for (const Bank& bank : store_.banks()) values += bank.saved_range().count;
  return values * std::ssize(slots(with_moments)) * 4;
}

std::vector<checkpoint::Region> SavedShare::regions(bool with_moments, bool copy) {
  copies_.resize(store_.banks().size());
  std::vector<checkpoint::Region> regions;
  std::vector<kernels::Pending> transfers;
  for (size_t index = 0; index < copies_.size(); ++index) {
    const Bank& bank = store_.banks()[index];
    if (!bank.trains()) continue;
    const Range shard = bank.saved_range();
    for (const Slot slot : slots(with_moments)) {
      Tensor flat = optimizer_.slot(index, slot).narrow(0, shard.first - bank.own_range().first, shard.count);
      if (copy) {
        Tensor& kept = copies_[index][static_cast<size_t>(slot)];
        if (!kept.defined()) kept = device_.host_buffer(flat.sizes(), flat.scalar_type());
        if (flat.is_cpu()) {
          kept.copy_(flat);
        } else {
          transfers.push_back(device_.copy(kept, flat));
        }
        flat = kept;
      }
      for (const Piece& piece : bank.layout().pieces(shard)) {
        if (!store_.answers_for(*piece.part)) continue;
        regions.push_back(
            {piece.part->tensor.name, slot, piece.box, [view = piece.of(flat)] { return host_values(view); }});
      }
    }
  }
  for (kernels::Pending& transfer : transfers) transfer.wait();
  return regions;
}

}  // namespace longhaul::shards
