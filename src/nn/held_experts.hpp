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

  // What the backward pass needs of some rows.
  struct Activations {
    Tensor gate_up;                    // [R,2*width]
    Tensor gate_up_inner, down_inner;  // [R,rank]: the adapters' inner values, or undefined
  };

  HeldExperts(const ExpertsSpec& spec, const ExpertsSpec::Params& params);

  // Room for so many rows, of the type of `like`.
  Activations room(const Params& params, const Tensor& like, int64_t rows) const;

  // Fills all of `made` but down_inner.
  void raise(const Context& context, const Params& params, const ExpertTile& tile, const Tensor& input,
             const Activations& made) const;

  // [R,C], times `weights` [R] wide. Fills down_inner.
  Tensor output(const Context& context, const Params& params, const ExpertTile& tile, const Activations& made,
                const Tensor& weights) const;

  // `grad` [R,C] is that of the output. Adds to the parameters' gradients, and returns the input's in the place of
  // `grad`. Spoils `made`, and computes it first if it is undefined.
  Gradients backward(const Context& context, const Params& params, const ExpertTile& tile, const Tensor& grad,
                     const Tensor& weights, const Tensor& input, Activations made) const;

 private:
  // One matrix of every expert.
  struct Stack {
    explicit Stack(const LinearParams& params);

    bool is_grouped(const Context& context) const { return plain && !context.fp8_gradients; }

    Linear linear;
    std::optional<ParamId> plain;  // the weight, where nothing is added to its products, so that they can be grouped
    std::optional<ParamId> down;   // of the adapter
  };

  // Of the adapters' inner values, by each expert's first row. Undefined without adapters.
  using InnerGradients = std::map<int64_t, Tensor>;

  // Both overwrite `out`, and the first also `inner`.
  void project(const Context& context, const Params& params, const ExpertTile& tile, const Stack& stack,
               const Tensor& input, const Tensor& out, const Tensor& inner) const;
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
