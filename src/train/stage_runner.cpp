#include "longhaul/train/stage_runner.hpp"

#include "longhaul/cluster/agree.hpp"
#include "longhaul/nn/shared_prompt.hpp"
#include "longhaul/parallel/delta_net.hpp"
#include "longhaul/parallel/ring.hpp"
#include "longhaul/parallel/ulysses.hpp"

namespace longhaul::train {

using shards::Use;

StageRunner::StageRunner(const Workload& work, const Layout& layout, const nn::Decoder& decoder,
                         shards::ParamStore& store, const Groups& groups, const kernels::Device& device, Timers& timers)
    : work_(work),
      keep_(layout.stages[groups.pipeline->rank()].keep),
      offloads_(layout.offload_activations),
      head_groups_(work, layout.mesh),
      decoder_(decoder),
      store_(store),
      groups_(groups),
      device_(device),
      timers_(timers),
      split_(*groups.tensor),
      experts_(*groups.experts, {groups.ring.get(), groups.ulysses.get()}, device),
      tower_trains_(work.model.tower && work.model.tower->trains() && !work.evaluates_only) {
  if (decoder.embedding && work.model.tower && groups.peers) {
    tower_.emplace(work, layout.stages.front().tower_keep, store, *groups.peers, device, compute_type(work));
  }
  if (!decoder.embedding || tower_trains_ || store.trains(decoder.params.embedding_unit)) return;
  if (decoder.layer_inputs && store.trains(decoder.params.layer_inputs_unit)) return;
  while (first_backward_layer_ < decoder.layers.size() &&
         !store.trains(decoder.params.first_layer_unit + first_backward_layer_)) {
    ++first_backward_layer_;
  }
}

void StageRunner::load_tower(const cluster::Communicator& ranks) {
  if (!tower_source_) return;
  cluster::agree(ranks, "loading the tower", [&] {
    if (tower_) tower_->load(*tower_source_);
  });
  tower_source_.reset();
}

void StageRunner::run(const std::vector<Action>& schedule, const MicroBatches& batches) {
  comm::Pending beside;  // the transfers that run beside a pass
  for (const Action& action : schedule) {
    for (const std::optional<int64_t>& index : {action.forward, action.receive_input}) {
      if (index && !in_flight_.contains(*index)) timers_.time(Phase::data, [&] { start(*index, batches); });
    }
    if (groups_.pipeline->size() > 1) {
      timers_.time(Phase::pipeline, [&] {
        beside.wait();
        beside = transfer(action);
        if (!action.overlaps) beside.wait();
      });
    }
    if (action.forward) timers_.time(Phase::forward, [&] { forward(*action.forward, first_backward_layer_); });
    if (!action.backward) continue;
    timers_.time(Phase::backward, [&] {
      InFlight& micro = in_flight_.at(*action.backward);
      if (decoder_.head) run_head(*action.backward, batches);
      backward(micro, *action.backward == batches.last);
    });
    if (decoder_.embedding) in_flight_.erase(*action.backward);
  }
  beside.wait();
}

void StageRunner::evaluate(const std::vector<Action>& schedule, const MicroBatches& batches) {
  for (const Action& action : schedule) {
    if (action.forward) start(*action.forward, batches);
    transfer(action).wait();
    if (action.send_output) in_flight_.erase(*action.send_output);
    if (!action.forward) continue;
    forward(*action.forward, decoder_.layers.size());
    if (!decoder_.head) continue;
    lend_head(*action.forward,
              [&](const nn::HeadPass& head) { batches.objective.run(*action.forward, head, batches.totals); });
  }
}

void StageRunner::lend_head(int64_t index, const std::function<void(const nn::HeadPass&)>& use) {
  {
    InFlight& micro = in_flight_.at(index);
    const nn::Params norm = store_.acquire(decoder_.params.norm_unit, Use::weights),
                     table = store_.acquire(decoder_.params.head_unit, Use::weights);
    const nn::Context context = context_of(micro);
    use({*decoder_.head, context, norm, table, micro.hidden, false});
  }
  store_.release(decoder_.params.norm_unit, false);
  store_.release(decoder_.params.head_unit, false);
  in_flight_.erase(index);
}

// Every stage builds the micro-batch for itself, so each knows the shapes and the documents' boundaries.
void StageRunner::start(int64_t index, const MicroBatches& batches) {
  const TokenShard shard = batches.shard(index);
  start(index, shard).totals = &batches.totals;
  if (batches.routers != nullptr) in_flight_.at(index).router_tally = batches.routers->tally(shard);
  if (teacher_ != nullptr) teacher_->start(index, shard);
}

StageRunner::InFlight& StageRunner::start(int64_t index, const TokenShard& shard) {
  std::unique_ptr<nn::AttentionCore> attention;
  if (groups_.ring->size() > 1) {
    attention = std::make_unique<parallel::Ring>(*groups_.ring, device_, shard.spans, shard.shared);
  } else if (!shard.shared.empty()) {
    attention = std::make_unique<nn::SharedPromptAttention>(device_, shard.spans, shard.shared);
  } else {
    attention = std::make_unique<nn::LocalAttention>(device_, shard.spans);
  }
  if (groups_.ulysses->size() > 1)
    attention = std::make_unique<parallel::Ulysses>(*groups_.ulysses, std::move(attention), head_groups_);
  in_flight_.emplace(
      index, InFlight{nn::MicroBatch(shard, work_.model.ropes, device_, compute_type(work_)), std::move(attention),
                      parallel::delta_net_core(*groups_.ring, *groups_.ulysses, device_, shard.spans),
                      ActivationStack(device_, offloads_)});
  InFlight& micro = in_flight_.at(index);
  if (!shard.pictures) return micro;
  if (tower_) micro.tower.shard = shard.pictures;
  micro.pictures.made.resize(work_.model.tower->aligners.size());
  if (!shard.pictures->places.empty()) micro.pictures.places = nn::upload_indices(device_, shard.pictures->places);
  return micro;
}

comm::Pending StageRunner::transfer(const Action& action) {
  std::vector<comm::Message> sends, receives;
  add_messages(action, sends, receives);
  if (teacher_ != nullptr) {
    teacher_->add_messages({.send_output = action.send_output, .receive_input = action.receive_input}, sends, receives);
  }
  if (action.send_gradient) in_flight_.erase(*action.send_gradient);
  if (teacher_ != nullptr && action.send_output) teacher_->in_flight_.erase(*action.send_output);
  return groups_.pipeline->exchange(sends, receives);
}

// With the hidden states go the own inputs of the layers past the cut, if the model has such, and what DeepStack
// adds after those layers; or their gradients.
void StageRunner::add_messages(const Action& action, std::vector<comm::Message>& sends,
                               std::vector<comm::Message>& receives) {
  const int next = groups_.pipeline->rank() + 1, previous = next - 2;
  const ModelSpec& model = work_.model;
  const auto add_layer_inputs = [&](std::vector<comm::Message>& messages, int peer, InFlight& micro, bool gradients) {
    const int64_t cut = peer == next ? decoder_.stage.end_layer : decoder_.stage.first_layer;
    if (!model.layer_inputs || cut == model.layers()) return;
    nn::Carried& carried = micro.carried;
    if (!carried.layer_inputs.defined()) {
      carried.layer_inputs =
          micro.hidden.new_empty({model.layers(), micro.hidden.size(0), model.layer_inputs->norm.size});
    }
    messages.push_back({peer, (gradients ? carried.layer_input_gradients() : carried.layer_inputs).slice(0, cut)});
  };
  const auto add_deep_stack = [&](std::vector<comm::Message>& messages, int peer, InFlight& micro, bool gradients) {
    nn::PictureTokens& pictures = micro.pictures;
    if (!pictures.places.defined() || (gradients && !tower_trains_)) return;
    const int64_t cut = peer == next ? decoder_.stage.end_layer : decoder_.stage.first_layer;
    for (int64_t aligner = cut + 1; aligner < std::ssize(pictures.made); ++aligner) {
      at::Tensor& made = pictures.made[aligner];
      if (&messages == &receives) made = micro.hidden.new_empty({pictures.places.size(0), model.hidden_size});
      messages.push_back({.peer = peer, .tensor = &messages == &receives ? made : std::exchange(made, {})});
    }
  };
  const auto send = [&](int peer, int64_t index) {
    InFlight& micro = in_flight_.at(index);
    sends.push_back({peer, std::exchange(micro.hidden, {})});
    add_layer_inputs(sends, peer, micro, peer == previous);
    add_deep_stack(sends, peer, micro, peer == previous);
  };
  const auto receive = [&](int peer, int64_t index) {
    InFlight& micro = in_flight_.at(index);
    const at::Tensor& tokens = micro.batch.tokens;
    micro.hidden = tokens.new_empty({tokens.size(0) / split_.size(), model.hidden_size}, compute_type(work_));
    receives.push_back({peer, micro.hidden});
    add_layer_inputs(receives, peer, micro, peer == next);
    add_deep_stack(receives, peer, micro, peer == next);
  };
  if (action.send_output) send(next, *action.send_output);
  if (action.send_gradient) send(previous, *action.send_gradient);
  if (action.receive_input) receive(previous, *action.receive_input);
  if (action.receive_gradient) receive(next, *action.receive_gradient);
}

nn::Context StageRunner::context_of(InFlight& micro, std::optional<size_t> layer) const {
  nn::Context context{
      device_.kernels(), split_,        *micro.attention,        *micro.delta_net,
      micro.batch,       micro.carried, work_.mlp_tile_tokens(), work_.loss_chunk_tokens(split_.size())};
  context.totals = micro.totals;
  context.experts = &experts_;
  if (micro.router_tally) context.router_tally = &*micro.router_tally;
  if (const std::string& format = work_.run.fp8_format; layer && format != "none") {
    context.fp8_gradients = format == "hybrid" ? at::kFloat8_e5m2 : at::kFloat8_e4m3fn;
  }
  context.only_labelled =
      layer && decoder_.stage.first_layer + static_cast<int64_t>(*layer) == work_.model.layers() - 1;
  return context;
}

// The teacher goes first, while this model keeps nothing of the micro-batch yet.
void StageRunner::forward(int64_t index, size_t first_kept_layer) {
  if (teacher_ != nullptr) teacher_->forward(index, teacher_->decoder_.layers.size());
  InFlight& micro = in_flight_.at(index);
  const auto use = [&](size_t unit, const std::function<void(const nn::Params&)>& work) {
    const nn::Params params = store_.acquire(unit, Use::weights);
    if (unit + 1 < store_.units()) store_.prefetch(unit + 1);
    if (decoder_.head && unit + 1 == decoder_.params.norm_unit) store_.prefetch(decoder_.params.head_unit);
    work(params);
    store_.release(unit, false);
  };
  if (micro.tower.shard) {
    const bool keeps = tower_trains_ && first_kept_layer == 0;
    micro.pictures.made = tower_->forward(context_of(micro), micro.tower, keeps ? &micro.saved : nullptr);
  }
  if (decoder_.embedding) {
    use(decoder_.params.embedding_unit,
        [&](const nn::Params& params) { micro.hidden = decoder_.embedding->forward(context_of(micro), params); });
    micro.pictures.insert(0, micro.hidden);
  }
  if (decoder_.layer_inputs) {
    micro.embedded = micro.hidden;
    use(decoder_.params.layer_inputs_unit,
        [&](const nn::Params& params) { decoder_.layer_inputs->forward(context_of(micro), params, micro.embedded); });
  }
  for (size_t layer = 0; layer < decoder_.layers.size(); ++layer) {
    use(decoder_.params.first_layer_unit + layer, [&](const nn::Params& params) {
      nn::Tapes saved;
      const bool is_kept = layer >= first_kept_layer;
      micro.hidden = decoder_.layers[layer].forward(context_of(micro, layer), params, micro.hidden,
                                                    is_kept ? keep_[layer] : Keep::input, saved);
      if (is_kept) micro.saved.push(std::move(saved));
    });
    micro.pictures.insert(decoder_.stage.first_layer + layer + 1, micro.hidden);
  }
}

void StageRunner::run_head(int64_t index, const MicroBatches& batches) {
  InFlight& micro = in_flight_.at(index);
  const bool is_last = index == batches.last;
  {
    const nn::Params norm = store_.acquire(decoder_.params.norm_unit, Use::both),
                     table = store_.acquire(decoder_.params.head_unit, Use::both);
    if (decoder_.layers.size() > first_backward_layer_) store_.prefetch(decoder_.params.norm_unit - 1);
    const nn::Context context = context_of(micro);
    const nn::HeadPass head(*decoder_.head, context, norm, table, micro.hidden, true);
    batches.objective.run(index, head, batches.totals);
    micro.hidden = head.input_gradient();
  }
  const bool embedding_adds_more = decoder_.embedding && decoder_.params.head_unit == decoder_.params.embedding_unit;
  store_.release(decoder_.params.norm_unit, is_last);
  store_.release(decoder_.params.head_unit, is_last && !embedding_adds_more);
}

void StageRunner::backward(InFlight& micro, bool is_last) {
  for (size_t layer = decoder_.layers.size(); layer-- > first_backward_layer_;) {
    const size_t unit = decoder_.params.first_layer_unit + layer;
    const nn::Params params = store_.acquire(unit, Use::both);
    if (layer > first_backward_layer_) store_.prefetch(unit - 1);
    if (tower_trains_) micro.pictures.take_gradient(decoder_.stage.first_layer + layer + 1, micro.hidden);
    micro.hidden = decoder_.layers[layer].backward(context_of(micro, layer), params, micro.hidden, micro.saved.pop());
    store_.release(unit, is_last);
  }
  const bool embedding_trains = decoder_.embedding && store_.trains(decoder_.params.embedding_unit);
  const size_t inputs_unit = decoder_.params.layer_inputs_unit;
  if (decoder_.layer_inputs && (embedding_trains || store_.trains(inputs_unit))) {
    micro.hidden.add_(
        decoder_.layer_inputs->backward(context_of(micro), store_.acquire(inputs_unit, Use::both), micro.embedded));
    store_.release(inputs_unit, is_last);
  }
  if (embedding_trains || micro.tower.shard) micro.pictures.take_gradient(0, micro.hidden);
  if (embedding_trains) {
    decoder_.embedding->backward(context_of(micro), store_.acquire(decoder_.params.embedding_unit, Use::gradients),
                                 micro.hidden);
    store_.release(decoder_.params.embedding_unit, is_last);
  }
  if (!micro.tower.shard) return;
  micro.hidden.reset();
  tower_->backward(context_of(micro), micro.tower, std::move(micro.pictures.made), micro.saved, is_last);
}

}  // namespace longhaul::train
