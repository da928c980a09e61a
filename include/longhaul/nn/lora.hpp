#pragma once

#include <vector>

#include "longhaul/arch/modules.hpp"
#include "longhaul/nn/context.hpp"
#include "longhaul/nn/param.hpp"

namespace longhaul::nn {

// The low-rank adapters of one input, of which there is at least one. Their inner values, scale * dropout(input) times
// the down matrices, lie side by side in [T,adapters*rank], and so does the scaled gradient of those.
//
// `keys` are the tokens' dropout keys, or undefined. `output` and `grad` have the columns of all the projections.
class Lora {
 public:
  Lora(const Context& context, const Params& params, const LinearParams& linear, const Tensor& keys);

  // Written to `out` where that is given.
  Tensor inner(const Tensor& input, Tensor out = {}) const;
  Tensor inner_gradient(const Tensor& grad) const;

  // Each overwrites, or with `add` adds to, its last tensor. Columns that have no adapter are left as they are.
  void output(const Tensor& inner, const Tensor& output, bool add) const;
  void input_gradient(const Tensor& grad_inner, const Tensor& grad_input, bool add) const;

  void add_up_gradients(const Tensor& grad, const Tensor& inner) const;
  void add_down_gradients(const Tensor& grad_inner, const Tensor& input) const;

 private:
  // Calls visit(up, its columns of `outer`, its columns of `inner`).
  template <class Visit>
  void for_each_up(const Tensor& outer, const Tensor& inner, Visit visit) const;

  const kernels::Kernels& kernels_;
  const Params& params_;
  const std::vector<LinearParams::Adapter>& adapters_;
  const Param& down_;
  std::vector<kernels::Dropout> masks_;
  double scale_;
};

}  // namespace longhaul::nn
