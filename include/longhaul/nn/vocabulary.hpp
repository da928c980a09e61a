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

// The last norm and the logits. A HeadPass computes a loss with them.
class LossHead {
 public:
  LossHead(const HeadSpec& spec, const NormParams& norm, const TableParams& table);

  // [T,vocabulary], on one tensor rank.
  Tensor logits(const Context& context, const Params& norm_params, const Params& table, const Tensor& input) const;

 private:
  friend class HeadPass;

  // Normed, times the scale of the logits, and gathered.
  Tensor scaled_input(const Context& context, const Params& norm_params, const Tensor& input) const;
  Tensor own_logits(const Context& context, const Tensor& weights, const Tensor& normed) const;

  Norm norm_;
  TokenTable table_;
  double scale_, cap_;
};

}  // namespace longhaul::nn
