#include "longhaul/train/tower_runner.hpp"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>

#include <numeric>
#include <tuple>
#include <utility>

#include "longhaul/base/text.hpp"
#include "longhaul/cluster/agree.hpp"
#include "longhaul/nn/read_params.hpp"

namespace longhaul::train {

using at::Tensor;
using shards::Use;

TowerRunner::TowerRunner(const Workload& work, std::vector<Keep> keep, shards::ParamStore& store, comm::Group& peers,
                         const kernels::Device& device, at::ScalarType type)
    : work_(work),
      tower_(*work.model.tower),
      params_(tower_, work.tuning()),
      steps_(nn::tower_steps(tower_, params_, type)),
      keep_(std::move(keep)),
      store_(store),
      peers_(peers),
      device_(device),
      type_(type),
      resident_(steps_.size()) {}

void TowerRunner::load(const weights::Source& source) {
  for (size_t unit = 0; unit < steps_.size(); ++unit) {
    if (!params_.is_held(unit))
      resident_[unit] = nn::read_params(params_.units[unit], source.of_parts(), device_.place(), type_);
  }
}

Keep TowerRunner::keep_of(size_t unit) const {
  const size_t block = unit - TowerParams::kFirstBlockUnit;
  return unit >= TowerParams::kFirstBlockUnit && block < keep_.size() ? keep_[block] : Keep::input;
}

Tensor TowerRunner::new_tokens(int64_t count) const {
  return at::empty({count, work_.model.hidden_size}, at::device(device_.place()).dtype(type_));
}

std::vector<Tensor> TowerRunner::forward(const nn::Context& context, Pass& pass, ActivationStack* saved) {
  for (size_t first = 0, end = 0; first < steps_.size(); first = end) {
    for (end = first + 1; !params_.is_held(first) && end < steps_.size() && !params_.is_held(end);) ++end;
    forward_units(context, pass, first, end, saved);
  }
  const PictureShard& shard = *pass.shard;
  const Tensor sent = nn::upload_indices(device_, shard.sent);
  std::vector<Tensor> made;
  for (size_t aligner = 0; aligner < tower_.aligners.size(); ++aligner) {
    std::vector<Tensor> parts{new_tokens(0)};
    for (nn::TowerFlow& flow : pass.flows) parts.push_back(std::exchange(flow.ends[aligner], {}));
    const Tensor all = at::cat(std::exchange(parts, {}));
    made.push_back(all.index_select(0, sent));
  }
  made = trade(std::move(made), shard.sent_counts, shard.received_counts);
  if (saved == nullptr) pass = {};
  return made;
}

// Either one unit of the store's, or any number of the others.
void TowerRunner::forward_units(const nn::Context& context, Pass& pass, size_t first, size_t end,
                                ActivationStack* saved) {
  const bool is_held = params_.is_held(first);
  const nn::Params lent = is_held ? store_.acquire(first - params_.first_held, Use::weights) : nn::Params();
  if (is_held) store_.prefetch(first - params_.first_held + 1);  // after the last comes the embedding
  const auto keeps = [&](size_t unit) { return saved != nullptr && unit >= params_.first_trained; };
  const auto batches = pass.shard->batches(work_.mlp_tile_tokens());
  pass.flows.resize(batches.size());
  std::vector<nn::Tapes> tapes(end - first);
  for (size_t index = 0; index < batches.size(); ++index) {
    nn::TowerFlow& flow = pass.flows[index];
    if (first == 0) flow.batch = nn::TileBatch(tower_, *pass.shard, batches[index], device_, type_);
    for (size_t unit = first; unit < end; ++unit) {
      nn::Tape tape(keeps(unit) ? keep_of(unit) : Keep::input);
      steps_[unit]->forward(context, is_held ? lent : resident_[unit], flow, tape);
      if (keeps(unit)) tapes[unit - first].push_back(std::move(tape));
    }
    if (end >= params_.first_aligner_unit && !keeps(params_.first_aligner_unit - 1)) flow.batch.leave_encoder();
  }
  if (is_held) store_.release(first - params_.first_held, false);
  for (size_t unit = first; unit < end; ++unit) {
    if (keeps(unit)) saved->push(std::move(tapes[unit - first]));
  }
}

void TowerRunner::backward(const nn::Context& context, Pass& pass, std::vector<Tensor> grads, ActivationStack& saved,
                           bool is_last) {
  const PictureShard& shard = *pass.shard;
  for (Tensor& grad : grads) {
    if (!grad.defined()) grad = new_tokens(0);
  }
  grads = trade(std::move(grads), shard.received_counts, shard.sent_counts);
  const Tensor sent = nn::upload_indices(device_, shard.sent);
  std::vector<int64_t> counts;
  counts.reserve(pass.flows.size());
  for (const nn::TowerFlow& flow : pass.flows) counts.push_back(flow.batch.tokens);
  for (size_t aligner = 0; aligner < grads.size() && !counts.empty(); ++aligner) {
    const Tensor all = new_tokens(std::reduce(counts.begin(), counts.end())).zero_();
    const std::vector<Tensor> parts = all.index_add_(0, sent, std::exchange(grads[aligner], {})).split(counts);
    for (size_t index = 0; index < parts.size(); ++index) pass.flows[index].ends[aligner] = parts[index];
  }

  for (size_t unit = steps_.size(); unit-- > params_.first_trained;) {
    const bool is_held = params_.is_held(unit);
    const nn::Params params = is_held ? store_.acquire(unit - params_.first_held, Use::both) : resident_[unit];
    if (is_held && unit > params_.first_trained) store_.prefetch(unit - params_.first_held - 1);
    nn::Tapes tapes = saved.pop();
    for (size_t index = 0; index < tapes.size(); ++index) {
      steps_[unit]->backward(context, params, pass.flows[index], tapes[index]);
    }
    if (is_held) store_.release(unit - params_.first_held, is_last);
  }
}

std::vector<Tensor> TowerRunner::trade(std::vector<Tensor> tensors, const std::vector<int64_t>& sent_counts,
                                       const std::vector<int64_t>& received_counts) const {
  if (peers_.size() == 1) return tensors;
  std::vector<comm::Message> sends, receives;
  for (Tensor& tensor : tensors) {
    const std::vector<Tensor> leaving = tensor.split(sent_counts);
    tensor = new_tokens(std::reduce(received_counts.begin(), received_counts.end()));
    const std::vector<Tensor> arriving = tensor.split(received_counts);
    arriving[peers_.rank()].copy_(leaving[peers_.rank()]);
    for (int peer = 0; peer < peers_.size(); ++peer) {
      if (peer == peers_.rank()) continue;
      if (sent_counts[peer] > 0) sends.push_back({.peer = peer, .tensor = leaving[peer]});
      if (received_counts[peer] > 0) receives.push_back({.peer = peer, .tensor = arriving[peer]});
    }
  }
  if (!sends.empty() || !receives.empty()) peers_.exchange(sends, receives).wait();
  return tensors;
}

void require_towers(const Workload& work) {
  const auto refuse_all = [](const std::string& why) {
    throw cluster::Agreed(ExitCode::bad_input, "the data has pictures, but " + why);
  };
  if (!work.model.tower) refuse_all(work.model.lack_of_tower);
  if (!work.frozen) return;
  const ModelSpec& second = work.frozen->model;
  if (!second.tower) refuse_all(str("the ", work.frozen->role, " takes none: ", second.lack_of_tower));
  const auto cutting = [](const PictureFormat& format) {
    return std::tuple(format.cut, format.patch, format.merge, format.tile_side);
  };
  if (cutting(second.tower->pictures) == cutting(work.model.tower->pictures)) return;
  refuse_all(str("the ", work.frozen->role, " cuts them into other patches and tokens than the model; choose one of ",
                 "the model's family"));
}

std::vector<std::optional<kernels::AdamStep>> tower_updates(const Workload& work, const kernels::AdamStep& step,
                                                            int64_t update) {
  std::vector<std::optional<kernels::AdamStep>> steps;
  const TowerParams params(*work.model.tower);
  for (size_t unit = params.first_held; unit < params.end_held; ++unit) {
    const std::optional<double> peak = unit < params.first_aligner_unit ? work.run.vit_lr : work.run.aligner_lr;
    kernels::AdamStep own = step;
    own.update = update;
    if (peak) own.learning_rate *= *peak / work.run.learning_rate;
    steps.push_back(update > 0 ? std::optional(own) : std::nullopt);
  }
  return steps;
}

}  // namespace longhaul::train
