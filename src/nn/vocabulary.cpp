#include "longhaul/nn/vocabulary.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/stack.h>

#include <utility>

#include "longhaul/base/arithmetic.hpp"

namespace longhaul::nn {
namespace {

using namespace kernels;

// From each tensor rank's summary of its own logits to the summary of all.
Tensor merge_summaries(const TensorSplit& split, const Tensor& own) {
  if (split.size() == 1) return own;
  const Tensor all = split.gather(own).unflatten(0, {split.size(), -1});
  const auto [best, holder] = all.select(2, kBestLogit).max(0, true);
  return at::stack({all.select(2, kLogSumExp).logsumexp(0), all.select(2, kTargetLogit).sum(0), best[0],
                    all.select(2, kBestToken).gather(0, holder)[0]},
                   1);
}

void add_totals(const Context& context, const Tensor& losses, const Tensor& summary, const Tensor& targets,
                const Tensor& totals) {
  if (context.split.rank() != 0) return;
  totals[LossHead::kLoss].add_(losses.sum(at::kDouble));
  totals[LossHead::kCorrect].add_((summary.select(1, kBestToken) == targets).sum(at::kDouble));
}

}  // namespace

Embedding::Embedding(EmbeddingSpec spec, const TableParams& table) : spec_(std::move(spec)), table_(table) {}

double Embedding::scale(at::ScalarType type) const {
  const auto single = static_cast<float>(spec_.scale);
  return spec_.rounds_scale && type == at::kBFloat16 ? static_cast<float>(at::BFloat16(single)) : spec_.scale;
}

Tensor Embedding::forward(const Context& context, const Params& table) const {
  const Tensor wanted = context.batch.tokens - table_.rows().first, held = wanted.clamp(0, table_.rows().count - 1);
  const Tensor rows = context.split.scatter_sum(
      table_.weights(table).index_select(0, held).masked_fill_((held != wanted).unsqueeze(1), 0));
  return spec_.scale == 1 ? rows : rows.mul_(scale(rows.scalar_type()));
}

void Embedding::backward(const Context& context, const Params& table, const Tensor& grad) const {
  if (!table_.trains(table)) return;
  const Tensor& tokens = context.batch.tokens;
  table_.add_lookup_gradient(context, table,
                             context.split.gather(spec_.scale == 1 ? grad : grad * scale(grad.scalar_type())),
                             tokens.masked_fill(tokens == spec_.padding_token, -1));
}

LossHead::LossHead(const HeadSpec& spec, const NormParams& norm, const TableParams& table)
    : norm_(norm), table_(table), scale_(spec.scale), cap_(spec.cap) {}

Tensor LossHead::scaled_input(const Context& context, const Params& norm_params, const Tensor& input) const {
  const Tensor normed = norm_.forward(context, norm_params, input).normed;
  return context.split.gather(scale_ == 1 ? normed : normed.mul_(scale_));
}

Tensor LossHead::own_logits(const Context& context, const Tensor& weights, const Tensor& normed) const {
  // cuBLAS has its fast kernels only for rows that start at multiples of 16 bytes.
  const int64_t tokens = table_.rows().count;
  Tensor scores = normed.new_empty({normed.size(0), round_up(tokens, 8)}).narrow(1, 0, tokens);
  context.kernels.multiply(scores, normed, weights.t(), 1, false);
  return scores;
}

Tensor LossHead::summarize(const Context& context, const Tensor& logits, const Tensor& targets) const {
  return merge_summaries(context.split, context.kernels.logit_summary(logits, targets, table_.rows().first, cap_));
}

Tensor LossHead::logits(const Context& context, const Params& norm_params, const Params& table,
                        const Tensor& input) const {
  const Tensor scores = own_logits(context, table_.weights(table), scaled_input(context, norm_params, input));
  return cap_ == 0 ? scores : scores.to(wide(scores.scalar_type())).div_(cap_).tanh_().mul_(cap_);
}

void LossHead::measure(const Context& context, const Params& norm_params, const Params& table, const Tensor& input,
                       const Tensor& totals) const {
  const MicroBatch& batch = context.batch;
  const Tensor normed = scaled_input(context, norm_params, input);
  const Tensor weights = table_.weights(table);
  for (const TokenTile& chunk : token_tiles(batch.labelled.size(0), context.loss_chunk_tokens)) {
    const Tensor hidden = normed.index_select(0, chunk.of(batch.labelled)), targets = chunk.of(batch.targets);
    const Tensor summary = summarize(context, own_logits(context, weights, hidden), targets);
    const Tensor losses = (summary.select(1, kLogSumExp) - summary.select(1, kTargetLogit)) * chunk.of(batch.weights);
    add_totals(context, losses, summary, targets, totals);
  }
}

Tensor LossHead::run(const Context& context, const Params& norm_params, const Params& table, const Tensor& input,
                     const Tensor& totals) const {
  const MicroBatch& batch = context.batch;
  const Tensor normed = scaled_input(context, norm_params, input);
  const Tensor grad_normed = normed.new_zeros(normed.sizes()), weights = table_.weights(table);
  for (const TokenTile& chunk : token_tiles(batch.labelled.size(0), context.loss_chunk_tokens)) {
    const Tensor places = chunk.of(batch.labelled), targets = chunk.of(batch.targets);
    const Tensor hidden = normed.index_select(0, places), scores = own_logits(context, weights, hidden);
    const Tensor summary = summarize(context, scores, targets);
    const Tensor losses = context.kernels.cross_entropy(scores, summary, targets, table_.rows().first, cap_,
                                                        chunk.of(batch.weights), context.dft_loss);
    add_totals(context, losses, summary, targets, totals);
    // The scores are now their own gradient, and `hidden` becomes its own.
    table_.add_product_gradient(context, table, scores, hidden);
    context.kernels.multiply(hidden, scores, weights, scale_, false);
    grad_normed.index_copy_(0, places, hidden);
  }
  return norm_.backward(context, norm_params, context.split.scatter_sum(grad_normed), input);
}

}  // namespace longhaul::nn
