#include <ATen/TensorOperators.h>

#include <utility>

#include "longhaul/nn/op.hpp"

#include "nn/dispatch.hpp"
#include "nn/gate.hpp"
#include "nn/held_experts.hpp"
#include "nn/router.hpp"

namespace longhaul::nn {
namespace {

// The first is the slot of the shared expert's own MLP.
enum Slot : size_t { kSharedGateUp, kSharedOutput, kChoices, kWeights, kPull, kGateUp, kGateUpInner, kDownInner };

// An MLP that every token passes through, perhaps times the sigmoid of a gate.
class SharedExpert {
 public:
  SharedExpert(const MlpSpec& spec, const ExpertsSpec::Params& params)
      : mlp_(make_op(spec, *params.shared)), gate_(params.shared_gate) {}

  void add_output(const Context& context, const Params& params, const Tensor& input, Tape& tape,
                  const Tensor& sums) const {
    const Tensor output = mlp_->forward(context, params, input, tape);
    if (!gate_) {
      sums.add_(output);
      return;
    }
    tape.offer(kSharedOutput, output, Keep::everything);
    sums.addcmul_(output, opening(context, params, input));
  }

  void add_input_gradient(const Context& context, const Params& params, const Tensor& grad, const Tensor& input,
                          Tape& tape, const Tensor& sums) const {
    if (!gate_) {
      sums.add_(mlp_->backward(context, params, grad, input, tape));
      return;
    }
    Tape remade(Keep::everything);
    const bool was_kept = tape.keeps(Keep::everything);
    const Tensor inner = gate_->room_for_inner(params, input);
    const Tensor open = opening(context, params, input, inner), grad_gate = open * (1 - open);
    Tensor output = was_kept ? tape.take(kSharedOutput) : mlp_->forward(context, params, input, remade);
    grad_gate.mul_(output.mul_(grad).sum(1, true, open.scalar_type()));
    output.copy_(grad).mul_(open);  // its gradient takes its place
    sums.add_(mlp_->backward(context, params, std::exchange(output, {}), input, was_kept ? tape : remade));
    sums.add_(
        gate_->backward(context, params, grad_gate.to(grad.scalar_type()), input, context.batch.dropout_keys, inner));
  }

 private:
  // [T,1] wide. An adapter's inner values go to `inner`, where that is given.
  Tensor opening(const Context& context, const Params& params, const Tensor& input, const Tensor& inner = {}) const {
    return sigmoid_of(gate_->forward(context, params, input, context.batch.dropout_keys, Tensor(), inner));
  }

  std::unique_ptr<Op> mlp_;
  std::optional<Linear> gate_;
};

using Activations = HeldExperts::Activations;

// The activations of a rank's first tiles, one after the other.
class KeptRows {
 public:
  explicit KeptRows(Activations all) : all_(std::move(all)) {}

  // Undefined for a tile that is not among them.
  Activations next(const ExpertTile& tile) {
    const TokenTile rows{.first = end_, .count = tile.incoming};
    end_ += tile.incoming;
    if (!all_.gate_up.defined() || end_ > all_.gate_up.size(0)) return {};
    return {.gate_up = rows.of(all_.gate_up),
            .gate_up_inner = rows.of(all_.gate_up_inner),
            .down_inner = rows.of(all_.down_inner)};
  }

 private:
  Activations all_;
  int64_t end_ = 0;
};

// See ExpertsSpec. It gives the part of the sum that this tensor rank's experts make. The tape always keeps the
// routing, so that a recomputation cannot choose otherwise, and counts nothing twice.
class Experts final : public Op {
 public:
  Experts(const ExpertsSpec& spec, const ExpertsSpec::Params& params)
      : router_(spec, params.router),
        experts_(spec, params),
        norm_(params.norm),
        count_(spec.count),
        held_(params.held) {
    if (spec.shared) shared_.emplace(*spec.shared, params);
  }

  Tensor forward(const Context& context, const Params& params, const Tensor& input, Tape& tape) const override;
  Tensor backward(const Context& context, const Params& params, const Tensor& grad, const Tensor& input,
                  Tape& tape) const override;

 private:
  Tensor normed(const Context& context, const Params& params, const Tensor& input) const {
    return norm_ ? norm_->forward(context, params, input).normed : input;
  }

  Router router_;
  HeldExperts experts_;
  std::optional<Norm> norm_;
  std::optional<SharedExpert> shared_;
  int64_t count_;
  Share held_;
};

int64_t rows_to_keep(const Context& context, const Dispatch& dispatch, const Tensor& choices) {
  const double most = ExpertsSpec::kMostKept * static_cast<double>(choices.numel()) / context.split.size();
  int64_t rows = 0;
  for (const ExpertTile& tile : dispatch.tiles()) {
    if (static_cast<double>(rows + tile.incoming) > most) break;
    rows += tile.incoming;
  }
  return rows;
}

Tensor wide_zeros(const Tensor& like) { return like.new_zeros(like.sizes(), kernels::wide(like.scalar_type())); }

// Rows are added to their tokens as an embedding's gradient is: in the wide type, in a fixed order.
Tensor Experts::forward(const Context& context, const Params& params, const Tensor& input, Tape& tape) const {
  if (!tape.read(kChoices).defined()) {
    const Routing routing = router_.route(context, params, input);
    tape.offer(kChoices, routing.choices, Keep::input);
    tape.offer(kWeights, routing.weights, Keep::input);
    tape.offer(kPull, routing.pull, Keep::input);
  }
  const Tensor choices = tape.read(kChoices), weights = tape.read(kWeights);
  const Dispatch dispatch(context, choices, count_, held_, tape.counts());
  Activations all;
  if (tape.keeps(Keep::everything)) all = experts_.room(params, input, rows_to_keep(context, dispatch, choices));
  tape.offer(kGateUp, all.gate_up, Keep::everything);
  tape.offer(kGateUpInner, all.gate_up_inner, Keep::everything);
  tape.offer(kDownInner, all.down_inner, Keep::everything);
  KeptRows kept(std::move(all));
  const Tensor read = normed(context, params, input), sums = wide_zeros(input);
  const auto take = [&](const Dispatch::Origin& origin) {
    return std::vector{read.index_select(0, origin.tokens), weights.take(origin.choices)};
  };
  const auto compute = [&](const ExpertTile& tile, const std::vector<Tensor>& rows) {
    Activations made = kept.next(tile);
    if (!made.gate_up.defined()) made = experts_.room(params, input, tile.incoming);
    experts_.raise(context, params, tile, rows[0], made);
    return std::vector{experts_.output(context, params, tile, made, rows[1])};
  };
  const auto put = [&](const Dispatch::Origin& origin, const std::vector<Tensor>& rows) {
    context.kernels.embedding_backward(rows[0], origin.tokens, sums);
  };
  const auto meanwhile = [&] {
    if (shared_) shared_->add_output(context, params, read, tape, sums);
  };
  dispatch.run({.take = take, .compute = compute, .put = put, .meanwhile = meanwhile});
  return sums.to(input.scalar_type());
}

// The inputs travel again: kept at the experts, they would be K times the layer's input.
Tensor Experts::backward(const Context& context, const Params& params, const Tensor& grad, const Tensor& input,
                         Tape& tape) const {
  const Routing routing{.choices = tape.take(kChoices), .weights = tape.take(kWeights), .pull = tape.take(kPull)};
  const Tensor grad_weights = wide_zeros(routing.weights);
  Tensor sums = wide_zeros(input);
  {
    const Dispatch dispatch(context, routing.choices, count_, held_, tape.counts());
    KeptRows kept(
        {.gate_up = tape.take(kGateUp), .gate_up_inner = tape.take(kGateUpInner), .down_inner = tape.take(kDownInner)});
    const Tensor read = normed(context, params, input);
    const auto take = [&](const Dispatch::Origin& origin) {
      return std::vector{grad.index_select(0, origin.tokens), routing.weights.take(origin.choices),
                         read.index_select(0, origin.tokens)};
    };
    const auto compute = [&](const ExpertTile& tile, const std::vector<Tensor>& rows) {
      const HeldExperts::Gradients found =
          experts_.backward(context, params, tile, rows[0], rows[1], rows[2], kept.next(tile));
      return std::vector{found.input, found.weights};
    };
    const auto put = [&](const Dispatch::Origin& origin, const std::vector<Tensor>& rows) {
      context.kernels.embedding_backward(rows[0], origin.tokens, sums);
      grad_weights.view(-1).index_copy_(0, origin.choices, rows[1]);
    };
    const auto meanwhile = [&] {
      if (shared_) shared_->add_input_gradient(context, params, grad, read, tape, sums);
    };
    dispatch.run({.take = take, .compute = compute, .put = put, .meanwhile = meanwhile});
  }
  if (norm_) sums = norm_->backward(context, params, sums.to(input.scalar_type()), input);
  return sums.add_(router_.backward(context, params, input, routing, grad_weights)).to(input.scalar_type());
}

}  // namespace

std::unique_ptr<Op> make_op(const ExpertsSpec& spec, const ExpertsSpec::Params& params) {
  return std::make_unique<Experts>(spec, params);
}

}  // namespace longhaul::nn
