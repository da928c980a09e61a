#pragma once

#include <string>

#include "longhaul/config/tuning.hpp"
#include "longhaul/nn/context.hpp"
#include "longhaul/nn/param.hpp"

namespace longhaul::nn {

// A low-rank adapter beside one projection. Where the tensor ranks split that by its outputs they split the up matrix
// and share the down matrix, and the other way round, so the adapter needs no communication of its own.
//
// `keys` are the tokens' dropout keys, or undefined. `output` and `grad` are the projection's columns. Nothing is kept
// from the forward pass: the mask and the thin product are cheap to redo.
class Lora {
 public:
  // `weight` is this rank's part of the projection, whose rows are padded to `padded_inputs`.
  Lora(UnitSpec& unit, const std::string& module, const Part& weight, int64_t padded_inputs, bool splits_inputs,
       const Tuning& tuning);

  void add_output(const Context& context, const Params& params, const Tensor& input, const Tensor& keys,
                  const Tensor& output) const;
  void add_input_gradient(const Context& context, const Params& params, const Tensor& grad, const Tensor& keys,
                          const Tensor& grad_input) const;
  void add_weight_gradients(const Context& context, const Params& params, const Tensor& grad, const Tensor& input,
                            const Tensor& keys) const;

 private:
  Tensor dropped(const Context& context, const Tensor& values, const Tensor& keys, const Tensor& sum = {}) const;

  // The scaled product of [T,N] and [N,rank].
  Tensor thin(const Context& context, const Tensor& left, const Tensor& right, const Tensor& keys) const;

  ParamId down_ = 0, up_ = 0;
  double scale_, dropout_;
  uint64_t key_;
  int64_t first_input_;
};

}  // namespace longhaul::nn
