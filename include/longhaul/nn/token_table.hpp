#pragma once

#include <utility>

#include "longhaul/arch/modules.hpp"
#include "longhaul/nn/context.hpp"
#include "longhaul/nn/param.hpp"

namespace longhaul::nn {

// This tensor rank's rows of a [vocabulary, C] table, with any rows that an adapter has in place of them.
class TokenTable {
 public:
  explicit TokenTable(TableParams params) : held_(std::move(params)) {}

  const Share& rows() const { return held_.rows; }
  bool trains(const Params& params) const { return params[held_.weight].grad.defined() || held_.adapter.has_value(); }

  // [rows().count,C]. It writes the adapter's rows over the frozen ones, which nothing reads otherwise.
  Tensor weights(const Params& params) const;

  // grad [T,C] is that of the rows which `tokens` [T] looked up. Tokens of other ranks, and negative ones, add nothing.
  void add_lookup_gradient(const Context& context, const Params& params, const Tensor& grad,
                           const Tensor& tokens) const;

  // grad [T,rows().count] is that of input [T,C] times the transposed weights.
  void add_product_gradient(const Context& context, const Params& params, const Tensor& grad,
                            const Tensor& input) const;

 private:
  TableParams held_;
};

}  // namespace longhaul::nn
