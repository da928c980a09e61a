#pragma once

#include <string>

#include "longhaul/nn/layer.hpp"
#include "longhaul/nn/norm.hpp"
#include "longhaul/nn/token_table.hpp"

// The two ends of a decoder. Each tensor rank holds some rows of their [vocabulary, C] tables.
namespace longhaul::nn {

class Embedding {
 public:
  Embedding(TokenTable table, const ModelConfig& model);

  Tensor forward(const Context& context, const Params& table) const;
  void backward(const Context& context, const Params& table, const Tensor& grad) const;

 private:
  TokenTable table_;
  int64_t padding_token_;
};

// The last norm, the logits and the loss, forward and backward at once: a chunk of labelled tokens at a time, so that
// the full logits never exist.
class LossHead {
 public:
  enum Total : int64_t { kLoss, kCorrect, kTotals };

  LossHead(UnitSpec& norm_unit, const std::string& norm_module, const ModelConfig& model, TokenTable table);

  // Adds to `totals` (float64, on one of the tensor ranks) and to the gradients, and returns the input's gradient.
  Tensor run(const Context& context, const Params& norm_params, const Params& table, const Tensor& input,
             const Tensor& totals) const;

  // Adds to `totals` alone. The loss is never DFT's.
  void measure(const Context& context, const Params& norm_params, const Params& table, const Tensor& input,
               const Tensor& totals) const;

  // [T,vocabulary], on one tensor rank.
  Tensor logits(const Context& context, const Params& norm_params, const Params& table, const Tensor& input) const;

 private:
  Tensor own_logits(const Context& context, const Tensor& weights, const Tensor& normed) const;
  Tensor summarize(const Context& context, const Tensor& logits, const Tensor& targets) const;

  Norm norm_;
  TokenTable table_;
};

}  // namespace longhaul::nn
