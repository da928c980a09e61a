#include "longhaul/nn/head_pass.hpp"

#include <ATen/ops/stack.h>

namespace longhaul::nn {

using namespace kernels;

HeadPass::HeadPass(const LossHead& head, const Context& context, const Params& norm_params, const Params& table,
                   const Tensor& input, bool trains)
    : head_(head),
      context_(context),
      norm_params_(norm_params),
      table_(table),
      input_(input),
      normed_(head.scaled_input(context, norm_params, input)),
      weights_(head.table_.weights(table)),
      grad_normed_(trains ? normed_.new_zeros(normed_.sizes()) : Tensor()) {}

Tensor HeadPass::logits(const TokenTile& chunk) const { return head_.own_logits(context_, weights_, hidden(chunk)); }

Tensor HeadPass::summarize(const TokenTile& chunk, const Tensor& logits) const {
  const TensorSplit& split = context_.split;
  Tensor own = context_.kernels.logit_summary(logits, chunk.of(batch().targets), rows().first, cap());
  if (split.size() == 1) return own;
  const Tensor all = split.gather(own).unflatten(0, {split.size(), -1});
  const auto [best, holder] = all.select(2, kBestLogit).max(0, true);
  return at::stack({all.select(2, kLogSumExp).logsumexp(0), all.select(2, kTargetLogit).sum(0), best[0],
                    all.select(2, kBestToken).gather(0, holder)[0]},
                   1);
}

Tensor HeadPass::cross_entropy(const TokenTile& chunk, const Tensor& logits, const Tensor& summary,
                               const Tensor& weights, bool dft) const {
  return context_.kernels.cross_entropy(logits, summary, chunk.of(batch().targets), rows().first, cap(), weights, dft);
}

void HeadPass::backward(const TokenTile& chunk, const Tensor& grad_logits) const {
  const Tensor states = hidden(chunk);  // which then become their own gradient
  head_.table_.add_product_gradient(context_, table_, grad_logits, states);
  context_.kernels.multiply(states, grad_logits, weights_, head_.scale_, false);
  grad_normed_.index_copy_(0, chunk.of(batch().labelled), states);
}

void HeadPass::scale_gradients(const Tensor& factors) const {
  grad_normed_.mul_(factors.new_zeros({grad_normed_.size(0)}).index_copy_(0, batch().labelled, factors).unsqueeze(1));
}

Tensor HeadPass::input_gradient() const {
  return head_.norm_.backward(context_, norm_params_, context_.split.scatter_sum(grad_normed_), input_);
}

}  // namespace longhaul::nn
