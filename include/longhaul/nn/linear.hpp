#pragma once

#include <optional>
#include <string>
#include <vector>

#include "longhaul/nn/context.hpp"
#include "longhaul/nn/param.hpp"
#include "longhaul/plan/mesh.hpp"

namespace longhaul::nn {

// A Hugging Face Linear module, and this tensor rank's share of the dimension that is split.
struct Projection {
  std::string module;
  int64_t outputs = 0, inputs = 0;
  Share share;
  Sharing sharing = Sharing::nobody;
};

class Linear {
 public:
  // Enters a tensor-parallel region: projections of one input, side by side, each split by its outputs.
  static Linear split_outputs(UnitSpec& unit, const std::vector<Projection>& projections, bool bias);

  // Leaves one: the results of the tensor ranks must be summed, and only the first adds the bias.
  static Linear split_inputs(UnitSpec& unit, const Projection& projection, bool bias);

  // Writes to `out` where that is given.
  Tensor forward(const Context& context, const Params& params, const Tensor& input, Tensor out = {}) const;
  Tensor input_gradient(const Params& params, const Tensor& grad, Tensor out = {}) const;
  void add_weight_gradients(const Context& context, const Params& params, const Tensor& grad,
                            const Tensor& input) const;

 private:
  bool adds_bias(const Context& context) const { return bias_ && (!is_partial_ || context.split.rank() == 0); }

  ParamId weight_ = 0;
  std::optional<ParamId> bias_;
  bool is_partial_ = false;
};

// A vector that every tensor rank holds whole.
ParamSpec shared_vector(const std::string& name, int64_t size, Init init);

}  // namespace longhaul::nn
