#pragma once

#include <utility>

#include "longhaul/arch/modules.hpp"
#include "longhaul/nn/context.hpp"
#include "longhaul/nn/param.hpp"

namespace longhaul::nn {

// Projections of one input, with their adapters. `keys` are the tokens' dropout keys, or undefined.
class Linear {
 public:
  explicit Linear(LinearParams params) : held_(std::move(params)) {}

  int64_t outputs() const { return held_.outputs; }

  // Both write to `out` where that is given.
  Tensor forward(const Context& context, const Params& params, const Tensor& input, const Tensor& keys,
                 Tensor out = {}) const;
  Tensor input_gradient(const Context& context, const Params& params, const Tensor& grad, const Tensor& keys,
                        Tensor out = {}) const;

  void add_weight_gradients(const Context& context, const Params& params, const Tensor& grad, const Tensor& input,
                            const Tensor& keys) const;

 private:
  bool adds_bias(const Context& context, const LinearParams::Product& product) const {
    return product.bias && (!held_.is_partial || context.split.rank() == 0);
  }

  LinearParams held_;
};

}  // namespace longhaul::nn
