#include "longhaul/nn/vocabulary.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/stack.h>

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

UnitSpec table_unit(const std::string& name, const ModelConfig& model, TensorRank tensor, Sharing sharing) {
  const Share rows = share_of(model.vocab_size, tensor.rank, tensor.size);
  const Part part{{name, {model.vocab_size, model.hidden_size}},
                  {rows.first, rows.count, 0, model.hidden_size},
                  rows.padded,
                  sharing};
  return {{{{part}, model.hidden_size}}};
}

Embedding::Embedding(const ModelConfig& model, TensorRank tensor)
    : rows_(share_of(model.vocab_size, tensor.rank, tensor.size)), padding_token_(model.padding_token) {}

Tensor Embedding::forward(const Context& context, const Param& table) const {
  const Tensor wanted = context.batch.tokens - rows_.first, held = wanted.clamp(0, rows_.count - 1);
  return context.split.scatter_sum(table.value.index_select(0, held).masked_fill_((held != wanted).unsqueeze(1), 0));
}

void Embedding::backward(const Context& context, const Param& table, const Tensor& grad) const {
  const Tensor& tokens = context.batch.tokens;
  const Tensor rows = (tokens - rows_.first).masked_fill_(tokens == padding_token_, -1);
  context.kernels.embedding_backward(context.split.gather(grad), rows, table.grad.narrow(0, 0, rows_.count));
}

LossHead::LossHead(UnitSpec& norm_unit, const std::string& norm_module, const ModelConfig& model, TensorRank tensor)
    : norm_(norm_unit, norm_module, model), rows_(share_of(model.vocab_size, tensor.rank, tensor.size)) {}

Tensor LossHead::own_logits(const Context& context, const Param& table, const Tensor& normed) const {
  Tensor scores = normed.new_empty({normed.size(0), rows_.count});
  context.kernels.multiply(scores, normed, table.value.narrow(0, 0, rows_.count).t(), 1, false);
  return scores;
}

Tensor LossHead::summarize(const Context& context, const Tensor& logits, const Tensor& targets) const {
  return merge_summaries(context.split, context.kernels.logit_summary(logits, targets, rows_.first));
}

Tensor LossHead::logits(const Context& context, const Params& norm_params, const Param& table,
                        const Tensor& input) const {
  return own_logits(context, table, norm_.forward(context, norm_params, input).normed);
}

void LossHead::measure(const Context& context, const Params& norm_params, const Param& table, const Tensor& input,
                       const Tensor& totals) const {
  const MicroBatch& batch = context.batch;
  const Tensor normed = context.split.gather(norm_.forward(context, norm_params, input).normed);
  for (const TokenTile& chunk : token_tiles(batch.labelled.size(0), context.loss_chunk_tokens)) {
    const Tensor hidden = normed.index_select(0, chunk.of(batch.labelled)), targets = chunk.of(batch.targets);
    const Tensor summary = summarize(context, own_logits(context, table, hidden), targets);
    const Tensor losses = (summary.select(1, kLogSumExp) - summary.select(1, kTargetLogit)) * chunk.of(batch.weights);
    add_totals(context, losses, summary, targets, totals);
  }
}

Tensor LossHead::run(const Context& context, const Params& norm_params, const Param& table, const Tensor& input,
                     const Tensor& totals) const {
  const MicroBatch& batch = context.batch;
  const Tensor normed = context.split.gather(norm_.forward(context, norm_params, input).normed);
  const Tensor grad_normed = normed.new_zeros(normed.sizes());
  for (const TokenTile& chunk : token_tiles(batch.labelled.size(0), context.loss_chunk_tokens)) {
    const Tensor places = chunk.of(batch.labelled), targets = chunk.of(batch.targets);
    const Tensor hidden = normed.index_select(0, places), scores = own_logits(context, table, hidden);
    const Tensor summary = summarize(context, scores, targets);
    const Tensor losses =
        context.kernels.cross_entropy(scores, summary, targets, rows_.first, chunk.of(batch.weights), context.dft_loss);
    add_totals(context, losses, summary, targets, totals);
    // The scores are now their own gradient, and `hidden` becomes its own.
    if (table.grad.defined()) context.kernels.add_weight_gradient(table.grad.narrow(0, 0, rows_.count), scores, hidden);
    context.kernels.multiply(hidden, scores, table.value.narrow(0, 0, rows_.count), 1, false);
    grad_normed.index_copy_(0, places, hidden);
  }
  return norm_.backward(context, norm_params, context.split.scatter_sum(grad_normed), input);
}

}  // namespace longhaul::nn
