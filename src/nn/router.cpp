#include "nn/router.hpp"

#include <ATen/TensorOperators.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "longhaul/nn/experts_core.hpp"
#include "longhaul/nn/lora.hpp"

#include "nn/gate.hpp"

namespace longhaul::nn {
namespace {

// The indices of each row's `count` largest values. topk would order equals as it pleases.
Tensor best_of(const Tensor& values, int64_t count) {
  return std::get<1>(values.sort(/*stable=*/true, /*dim=*/1, /*descending=*/true)).narrow(1, 0, count);
}

// [T,1]. As in transformers, a little is added in case all sigmoids are 0.
Tensor sum_of(const Tensor& scores) { return scores.sum(1, true).add_(1e-20); }

// The gradient of values, given that of their shares: values / sum.
Tensor through_shares(const Tensor& grad, const Tensor& shares, const Tensor& sum) {
  return (grad - (grad * shares).sum(1, true)).div_(sum);
}

}  // namespace

Router::Router(const ExpertsSpec& experts, const RouterSpec::Params& params)
    : spec_(experts.router), held_(params), layer_(experts.layer), chosen_(experts.chosen) {}

double Router::logit_scale() const { return held_.norm ? 1 / std::sqrt(spec_.logits.inputs) : 1; }

Tensor Router::normed(const Context& context, const Params& params, const Tensor& input) const {
  return held_.norm ? Norm(*held_.norm).forward(context, params, input).normed : input;
}

// A weight's gradient is the product whose sum is wide and never rounded.
Tensor Router::logits(const Context& context, const Params& params, const Tensor& normed, const Tensor& inner) const {
  const LinearParams::Product& product = held_.logits.products.front();
  Tensor logits = normed.new_zeros({normed.size(0), product.outputs}, kernels::wide(normed.scalar_type()));
  context.kernels.add_weight_gradient(logits, normed.t(), params[product.weight].value.t());
  if (product.bias) logits.add_(params[*product.bias].value);
  if (!held_.logits.adapters.empty()) {
    const Lora lora(context, params, held_.logits, context.batch.dropout_keys);
    const Tensor change = normed.new_empty(logits.sizes());
    lora.output(lora.inner(normed, inner), change, false);
    logits.add_(change);
  }
  return held_.norm ? logits.mul_(logit_scale()) : logits;
}

Tensor Router::scores(const Tensor& logits) const { return is_softmax() ? logits.softmax(1) : sigmoid_of(logits); }

Tensor Router::within_best_groups(const Tensor& merits) const {
  if (spec_.kept_groups >= spec_.groups) return merits;
  const Tensor grouped = merits.unflatten(1, {spec_.groups, -1});
  const Tensor of_groups = std::get<0>(grouped.topk(std::min<int64_t>(2, grouped.size(2)), 2)).sum(2);
  const Tensor is_out =
      of_groups.new_ones(of_groups.sizes(), at::kBool).scatter_(1, best_of(of_groups, spec_.kept_groups), false);
  return grouped.masked_fill(is_out.unsqueeze(2), -std::numeric_limits<double>::infinity()).flatten(1);
}

// Each tensor rank chooses for its slice of the tokens, so that they cannot disagree where their hardware rounds apart.
Tensor Router::choose(const Context& context, const Tensor& merits) const {
  const Tensor own = merits.chunk(context.split.size())[context.split.rank()];
  const Tensor choices = own.new_empty({own.size(0), chosen_}, at::kInt);
  for (const TokenTile& tile : token_tiles(own.size(0), context.mlp_tile_tokens)) {
    tile.of(choices).copy_(best_of(within_best_groups(tile.of(own)), chosen_));
  }
  return context.split.gather(choices);
}

// With f the share of a document's tokens that choose an expert, and P their mean probability for it, the document's
// loss is experts * sum(f P). Weighted by its length, that is a sum over its tokens, and only f needs the other ranks.
// Counts are whole numbers, so their sums are exact in any order.
Tensor Router::tally(const Context& context, const Tensor& scores, const Tensor& choices) const {
  const RouterTally& tally = *context.router_tally;
  const Tensor is_token = context.batch.tokens.ne(kPaddingToken).to(at::kDouble);
  tally.loads[layer_].scatter_add_(0, choices.flatten(), is_token.unsqueeze(1).expand_as(choices).flatten());
  if (tally.coefficient == 0) return {};

  const int64_t experts = scores.size(1);
  const Tensor counts = scores.new_zeros({tally.padding + 1, experts});
  const Tensor places = choices.add(tally.documents.unsqueeze(1), experts).flatten();
  counts.view(-1).scatter_add_(0, places, scores.new_ones(places.sizes()));
  counts[tally.padding].zero_();
  if (context.experts != nullptr) context.experts->sum_over_sequence(counts);
  const Tensor lengths = counts.sum(1, true).div_(chosen_).clamp_min_(1);
  const Tensor pull = counts.div_(lengths).mul_(static_cast<double>(experts) * tally.token_weight);
  const Tensor terms = pull.index_select(0, tally.documents).mul_(is_softmax() ? scores : scores / sum_of(scores));
  tally.loss.add_(terms.sum(1).sum(at::kDouble));
  return pull.mul_(tally.coefficient);
}

Routing Router::route(const Context& context, const Params& params, const Tensor& input) const {
  const Tensor raw = logits(context, params, normed(context, params, input)), all = scores(raw);
  Tensor merits = is_softmax() && spec_.groups == 1 ? raw : all;  // logits keep apart what a softmax rounds together
  if (held_.correction) merits = all + params[*held_.correction].value;
  Routing routing{.choices = choose(context, merits)};
  const Tensor choices = routing.choices.to(at::kLong);
  routing.weights = all.gather(1, choices);
  if (spec_.normalizes) routing.weights.div_(sum_of(routing.weights));
  routing.weights.mul_(spec_.scale);
  if (held_.expert_scales) routing.weights.mul_(params[*held_.expert_scales].value.take(choices));
  if (context.router_tally != nullptr) routing.pull = tally(context, all, choices);
  return routing;
}

Tensor Router::score_gradient(const Context& context, const Params& params, const Tensor& scores,
                              const Routing& routing, Tensor grad) const {
  const Tensor choices = routing.choices.to(at::kLong), chosen = scores.gather(1, choices), sum = sum_of(chosen);
  const Tensor shares = spec_.normalizes ? chosen / sum : chosen;
  const auto among_all = [&](const Tensor& some) {
    return scores.new_zeros(scores.sizes()).scatter_(1, choices, some);
  };
  grad = grad * spec_.scale;
  if (held_.expert_scales) {
    const Param& scales = params[*held_.expert_scales];
    if (scales.grad.defined()) scales.grad.add_(among_all(grad * shares).sum(0));
    grad.mul_(scales.value.take(choices));
  }
  grad = among_all(spec_.normalizes ? through_shares(grad, shares, sum) : grad);
  if (!routing.pull.defined()) return grad;
  const Tensor pull = routing.pull.index_select(0, context.router_tally->documents);
  if (is_softmax()) return grad.add_(pull);
  const Tensor total = sum_of(scores);
  return grad.add_(through_shares(pull, scores / total, total));
}

Tensor Router::backward(const Context& context, const Params& params, const Tensor& input, const Routing& routing,
                        const Tensor& grad_weights) const {
  const Linear linear(held_.logits);
  const Tensor read = normed(context, params, input), inner = linear.room_for_inner(params, read);
  Tensor grad;
  {
    const Tensor all = scores(logits(context, params, read, inner));
    grad = score_gradient(context, params, all, routing, grad_weights).mul_(all);
    is_softmax() ? grad.addcmul_(all, grad.sum(1, true), -1) : grad.mul_(1 - all);
  }
  grad = grad.mul_(logit_scale()).to(input.scalar_type());
  grad = linear.backward(context, params, grad, read, context.batch.dropout_keys, inner);
  return held_.norm ? Norm(*held_.norm).backward(context, params, grad, input) : grad;
}

}  // namespace longhaul::nn
