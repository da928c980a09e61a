#pragma once

#include <optional>
#include <string>
#include <vector>

#include "longhaul/nn/context.hpp"
#include "longhaul/nn/lora.hpp"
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

// With the adapters that the tuning gives it. `keys` are the tokens' dropout keys, or undefined.
class Linear {
 public:
  // Enters a tensor-parallel region: projections of one input, side by side, each split by its outputs.
  static Linear split_outputs(UnitSpec& unit, const std::vector<Projection>& projections, bool bias,
                              const Tuning& tuning);

  // Leaves one: the results of the tensor ranks must be summed, and only the first adds the bias.
  static Linear split_inputs(UnitSpec& unit, const Projection& projection, bool bias, const Tuning& tuning);

  // Both write to `out` where that is given.
  Tensor forward(const Context& context, const Params& params, const Tensor& input, const Tensor& keys,
                 Tensor out = {}) const;
  Tensor input_gradient(const Context& context, const Params& params, const Tensor& grad, const Tensor& keys,
                        Tensor out = {}) const;

  void add_weight_gradients(const Context& context, const Params& params, const Tensor& grad, const Tensor& input,
                            const Tensor& keys) const;

 private:
  struct Columns {
    int64_t first = 0, count = 0;

    Tensor of(const Tensor& output) const { return output.narrow(1, first, count); }
  };

  // Neighbouring projections take one GEMM, unless only some of them train.
  struct Block {
    Columns columns;
    ParamId weight = 0;
    std::optional<ParamId> bias;
  };

  struct Adapter {
    Columns columns;
    Lora lora;
  };

  bool adds_bias(const Context& context, const Block& block) const {
    return block.bias && (!is_partial_ || context.split.rank() == 0);
  }

  std::vector<Block> blocks_;
  std::vector<Adapter> adapters_;
  int64_t inputs_ = 0, outputs_ = 0;
  bool is_partial_ = false;
};

// A vector that every tensor rank holds whole.
ParamSpec shared_vector(const std::string& name, int64_t size, Init init);

}  // namespace longhaul::nn
