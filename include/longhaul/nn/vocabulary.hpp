#pragma once

#include "longhaul/arch/model_spec.hpp"
#include "longhaul/nn/norm.hpp"
#include "longhaul/nn/token_table.hpp"

// The two ends of a decoder. Each tensor rank holds some rows of their [vocabulary, C] tables.
namespace longhaul::nn {

class Embedding {
 public:
  Embedding(EmbeddingSpec spec, const TableParams& table);

  Tensor forward(const Context& context, const Params& table) const;
  void backward(const Context& context, const Params& table, const Tensor& grad) const;

 private:
  double scale(at::ScalarType type) const;

  EmbeddingSpec spec_;
  TokenTable table_;
};

// The last norm, the logits and the loss, forward and backward at once: a chunk of labelled tokens at a time, so that
// the full logits never exist.
class LossHead {
 public:
  enum Total : int64_t { kLoss, kCorrect, kTotals };

  LossHead(const HeadSpec& spec, const NormParams& norm, const TableParams& table);

  // Adds to `totals` (float64, on one of the tensor ranks) and to the gradients, and returns the input's gradient.
  Tensor run(const Context& context, const Params& norm_params, const Params& table, const Tensor& input,
             const Tensor& totals) const;

  // Adds to `totals` alone. The loss is never DFT's.
  void measure(const Context& context, const Params& norm_params, const Params& table, const Tensor& input,
               const Tensor& totals) const;

  // [T,vocabulary], on one tensor rank.
  Tensor logits(const Context& context, const Params& norm_params, const Params& table, const Tensor& input) const;

 private:
  // Normed, times the scale of the logits, and gathered.
  Tensor scaled_input(const Context& context, const Params& norm_params, const Tensor& input) const;
  Tensor own_logits(const Context& context, const Tensor& weights, const Tensor& normed) const;
  Tensor summarize(const Context& context, const Tensor& logits, const Tensor& targets) const;

  Norm norm_;
  TokenTable table_;
  double scale_, cap_;
};

}  // namespace longhaul::nn
