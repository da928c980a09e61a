#include "model/llama_layer.hpp"

namespace longhaul::model {

using namespace nn;

LlamaLayer::LlamaLayer(UnitSpec& unit, const std::string& module, const ModelConfig& model, int64_t window,
                       TensorRank tensor, const Tuning& tuning)
    : attention_norm_(unit, module + ".input_layernorm", model),
      attention_(unit, module + ".self_attn", model, window, tensor, tuning),
      mlp_norm_(unit, module + ".post_attention_layernorm", model),
      mlp_(unit, module + ".mlp", model, tensor, tuning) {}

Tensor LlamaLayer::attend(const Context& context, const Params& params, Saved& saved) const {
  const TensorSplit& split = context.split;
  Tensor hidden = split.gather(attention_norm_.forward(context, params, saved.input).normed);
  hidden = split.scatter_sum(attention_.forward(context, params, hidden, saved));
  const kernels::Normed added = mlp_norm_.forward(context, params, saved.input, hidden);
  saved.after_attention = added.sum;
  return added.normed;
}

Tensor LlamaLayer::forward(const Context& context, const Params& params, const Tensor& input, Keep keep,
                           Saved& saved) const {
  saved = {input};
  Tensor hidden = context.split.gather(attend(context, params, saved));
  const Tensor residual = saved.after_attention;
  if (keep == Keep::attention) saved = {input, {{}, saved.core.result}};
  if (keep == Keep::input) saved = {input};
  hidden = mlp_.forward(context, params, hidden, keep == Keep::everything ? &saved.gate_up : nullptr);
  return context.split.scatter_sum(hidden).add_(residual);
}

Tensor LlamaLayer::backward(const Context& context, const Params& params, const Tensor& grad, Saved saved) const {
  const TensorSplit& split = context.split;
  Tensor hidden = saved.after_attention.defined() ? mlp_norm_.forward(context, params, saved.after_attention).normed
                                                  : attend(context, params, saved);
  hidden = split.gather(hidden);
  hidden = split.scatter_sum(mlp_.backward(context, params, split.gather(grad), hidden, saved.gate_up));
  saved.gate_up.reset();
  const Tensor grad_residual = mlp_norm_.backward(context, params, hidden, saved.after_attention, grad);
  saved.after_attention.reset();

  hidden = split.gather(attention_norm_.forward(context, params, saved.input).normed);
  hidden = split.scatter_sum(attention_.backward(context, params, split.gather(grad_residual), hidden, saved));
  return attention_norm_.backward(context, params, hidden, saved.input, grad_residual);
}

}  // namespace longhaul::model
