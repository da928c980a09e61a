#pragma once

#include <vector>

#include "longhaul/nn/vocabulary.hpp"

namespace longhaul::nn {

// The head on one micro-batch, for an objective to drive: a chunk of the labelled tokens at a time, so that the full
// logits never exist. All tensor ranks make the same calls. The arguments must outlive it.
class HeadPass {
 public:
  HeadPass(const LossHead& head, const Context& context, const Params& norm_params, const Params& table,
           const Tensor& input, bool trains);

  const Context& context() const { return context_; }
  const MicroBatch& batch() const { return context_.batch; }
  bool trains() const { return grad_normed_.defined(); }  // else nothing below `summarize` may be called
  bool trains_table() const { return head_.table_.trains(table_); }
  const Share& rows() const { return head_.table_.rows(); }  // this tensor rank's, of the vocabulary
  double cap() const { return head_.cap_; }

  // Of batch().labelled.
  std::vector<TokenTile> chunks() const { return token_tiles(batch().labelled.size(0), context_.loss_chunk_tokens); }

  // [n,rows().count] without the cap. The first stride may be longer.
  Tensor logits(const TokenTile& chunk) const;

  // [n,4] over the whole vocabulary, the same on all tensor ranks; see kernels::LogitSummary.
  Tensor summarize(const TokenTile& chunk, const Tensor& logits) const;

  // Kernels::cross_entropy, which turns the logits into their gradient. `weights` is [n] wide.
  Tensor cross_entropy(const TokenTile& chunk, const Tensor& logits, const Tensor& summary, const Tensor& weights,
                       bool dft = false) const;

  // Once a chunk, with the gradient of its logits. It adds to the table's gradient.
  void backward(const TokenTile& chunk, const Tensor& grad_logits) const;

  // After `backward`, and only if the table does not train: multiplies each labelled token's gradient by [N].
  void scale_gradients(const Tensor& factors) const;

  // At the end. It adds to the norm's gradient.
  Tensor input_gradient() const;

 private:
  Tensor hidden(const TokenTile& chunk) const { return normed_.index_select(0, chunk.of(batch().labelled)); }

  const LossHead& head_;
  const Context& context_;
  const Params &norm_params_, &table_;
  Tensor input_, normed_, weights_, grad_normed_;
};

}  // namespace longhaul::nn
