#pragma once

#include <string>
#include <vector>

#include "longhaul/config/tuning.hpp"
#include "longhaul/nn/context.hpp"
#include "longhaul/nn/param.hpp"
#include "longhaul/plan/mesh.hpp"

namespace longhaul::nn {

// This tensor rank's rows of a [vocabulary, C] table. Where the table is frozen, an adapter may have rows of its own
// for a few tokens, which take the place of the table's. The `params` of each call are those of unit().
class TokenTable {
 public:
  TokenTable(const TensorInfo& table, const Share& rows, Sharing sharing, const Tuning& tuning);

  const UnitSpec& unit() const { return unit_; }
  const Share& rows() const { return rows_; }

  // [rows().count,C]. It writes the adapter's rows over the frozen ones, which nothing reads otherwise.
  Tensor weights(const Params& params) const;

  // grad [T,C] is that of the rows which `tokens` [T] looked up. Tokens of other ranks, and negative ones, add nothing.
  void add_lookup_gradient(const Context& context, const Params& params, const Tensor& grad,
                           const Tensor& tokens) const;

  // grad [T,rows().count] is that of input [T,C] times the transposed weights.
  void add_product_gradient(const Context& context, const Params& params, const Tensor& grad,
                            const Tensor& input) const;

 private:
  // Consecutive tokens of the adapter, and where they start among this rank's rows of the table and of the adapter.
  struct Stretch {
    int64_t in_table = 0, in_adapter = 0, count = 0;
  };

  UnitSpec unit_;
  Share rows_;
  std::vector<Stretch> stretches_;
};

}  // namespace longhaul::nn
