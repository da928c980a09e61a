#pragma once

#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "longhaul/arch/experts_spec.hpp"
#include "longhaul/nn/linear.hpp"
#include "longhaul/plan/expert_tiles.hpp"

namespace longhaul::nn {

// This rank's experts, at work on the R incoming rows of a tile. Each expert takes products of exactly its own rows,
// and one without rows is not touched.
class HeldExperts {
 public:
  struct Gradients {
    Tensor input;    // [R,C]
    Tensor weights;  // [R] wide
  };

  HeldExperts(const ExpertsSpec& spec, const ExpertsSpec::Params& params);

  int64_t gate_up_width() const { return gate_up_.linear.outputs(); }

  // [R,2*width], written to `out` where that is given.
  Tensor gate_up(const Context& context, const Params& params, const ExpertTile& tile, const Tensor& input,
                 Tensor out = {}) const;

  // [R,C], times `weights` [R] wide.
  Tensor output(const Context& context, const Params& params, const ExpertTile& tile, const Tensor& gate_up,
                const Tensor& weights) const;

  // `grad` [R,C] is that of the output. Adds to the parameters' gradients. Spoils `gate_up`, and returns the input's
  // gradient in the place of `grad`.
  Gradients backward(const Context& context, const Params& params, const ExpertTile& tile, const Tensor& grad,
                     const Tensor& weights, const Tensor& input, const Tensor& gate_up) const;

 private:
  // One matrix of every expert.
  struct Stack {
    explicit Stack(const LinearParams& params);

    bool is_grouped(const Context& context) const { return plain && !context.fp8_gradients; }

    Linear linear;
    std::optional<ParamId> plain;  // the weight, where nothing is added to its products, so that they can be grouped
  };

  // Of the adapters' inner values, by each expert's first row. Undefined without adapters.
  using InnerGradients = std::map<int64_t, Tensor>;

  // Both overwrite `out`.
  void project(const Context& context, const Params& params, const ExpertTile& tile, const Stack& stack,
               const Tensor& input, const Tensor& out) const;
  InnerGradients project_back(const Context& context, const Params& params, const ExpertTile& tile, const Stack& stack,
                              const Tensor& grad, const Tensor& out) const;

  // Adds to the bias's gradient and to `grad_weights`.
  void down_bias_backward(const Context& context, const Params& params, const ExpertTile& tile, const Tensor& grad,
                          const Tensor& weights, const Tensor& grad_weights) const;

  Tensor by_expert(const Param& stacked) const { return stacked.value.unflatten(0, {room_, -1}); }

  // `work` gets parameters in which the stacked ones are narrowed to one expert, and that expert's rows.
  void for_each_expert(const Params& params, const ExpertTile& tile,
                       const std::function<void(const Params&, const TokenTile&)>& work) const;

  Stack gate_up_, down_;  // the second without its bias
  kernels::Gate gate_;
  std::vector<ParamId> stacked_;
  std::optional<ParamId> down_bias_;
  int64_t room_;  // for so many experts in each stacked parameter
};

}  // namespace longhaul::nn
