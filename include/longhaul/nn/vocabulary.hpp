#pragma once

#include <string>

#include "longhaul/nn/layer.hpp"
#include "longhaul/nn/norm.hpp"

// The two ends of a decoder. Each tensor rank holds some rows of their [vocabulary, C] tables.
namespace longhaul::nn {

UnitSpec table_unit(const std::string& name, const ModelConfig& model, TensorRank tensor, Sharing sharing);

class Embedding {
 public:
  Embedding(const ModelConfig& model, TensorRank tensor);

  Tensor forward(const Context& context, const Param& table) const;
  void backward(const Context& context, const Param& table, const Tensor& grad) const;

 private:
  Share rows_;
  int64_t padding_token_;
};

// The last norm, the logits and the loss, forward and backward at once: a chunk of labelled tokens at a time, so that
// the full logits never exist.
class LossHead {
 public:
  enum Total : int64_t { kLoss, kCorrect, kTotals };

  LossHead(UnitSpec& norm_unit, const std::string& norm_module, const ModelConfig& model, TensorRank tensor);

  // Adds to `totals` (float64, on one of the tensor ranks) and to the gradients, and returns the input's gradient.
  Tensor run(const Context& context, const Params& norm_params, const Param& table, const Tensor& input,
             const Tensor& totals) const;

  // Adds to `totals` alone. The loss is never DFT's.
  void measure(const Context& context, const Params& norm_params, const Param& table, const Tensor& input,
               const Tensor& totals) const;

  // [T,vocabulary], on one tensor rank.
  Tensor logits(const Context& context, const Params& norm_params, const Param& table, const Tensor& input) const;

 private:
  Tensor own_logits(const Context& context, const Param& table, const Tensor& normed) const;
  Tensor summarize(const Context& context, const Tensor& logits, const Tensor& targets) const;

  Norm norm_;
  Share rows_;
};

}  // namespace longhaul::nn
