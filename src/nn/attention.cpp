#include "longhaul/nn/attention.hpp"

namespace longhaul::nn {

Attention::Attention(UnitSpec& unit, const std::string& module, const ModelConfig& model, int64_t window,
                     TensorRank tensor, const Tuning& tuning)
    : heads_(model.heads / tensor.size),
      kv_heads_(kv_share_of(model.kv_heads, tensor.rank, tensor.size).count),
      head_size_(model.head_size),
      window_(window),
      epsilon_(model.norm_epsilon) {
  const auto channels = [&](const Share& heads) {
    return Share{heads.first * head_size_, heads.count * head_size_, heads.padded * head_size_};
  };
  const Share queries = channels(share_of(model.heads, tensor.rank, tensor.size));
  const Share keys = channels(kv_share_of(model.kv_heads, tensor.rank, tensor.size));
  const int64_t q_size = model.heads * head_size_, kv_size = model.kv_heads * head_size_;
  qkv_ = Linear::split_outputs(unit,
                               {{module + ".q_proj", q_size, model.hidden_size, queries},
                                {module + ".k_proj", kv_size, model.hidden_size, keys, Sharing::kv_head_ranks},
                                {module + ".v_proj", kv_size, model.hidden_size, keys, Sharing::kv_head_ranks}},
                               model.qkv_bias, tuning);
  output_ =
      Linear::split_inputs(unit, {module + ".o_proj", model.hidden_size, q_size, queries}, model.output_bias, tuning);
  if (model.qk_norm) {
    q_norm_ = unit.add(shared_vector(module + ".q_norm.weight", head_size_, Init::ones));
    k_norm_ = unit.add(shared_vector(module + ".k_norm.weight", head_size_, Init::ones));
  }
}

kernels::Rope Attention::rope(const Context& context, const Params& params) const {
  const auto value = [&](const std::optional<ParamId>& id) { return id ? params[*id].value : Tensor(); };
  return {heads_,         kv_heads_,      context.batch.cos,    context.batch.sin,
          value(q_norm_), value(k_norm_), {.epsilon = epsilon_}};
}

Tensor Attention::forward(const Context& context, const Params& params, const Tensor& input, Saved& saved) const {
  const Tensor& keys = context.batch.dropout_keys;
  const Tensor qkv = qkv_.forward(context, params, input, keys);
  if (q_norm_)
    saved.qk_before_norm = qkv.narrow(1, 0, (heads_ + kv_heads_) * head_size_).clone(at::MemoryFormat::Contiguous);
  context.kernels.rope(qkv, rope(context, params));
  const std::vector<Tensor> heads =
      qkv.unflatten(1, {-1, head_size_}).split_with_sizes({heads_, kv_heads_, kv_heads_}, 1);
  saved.attended = context.attention.forward({heads[0], heads[1], heads[2]}, window_, saved.core);
  return output_.forward(context, params, saved.attended.flatten(1), keys);
}

Tensor Attention::backward(const Context& context, const Params& params, const Tensor& grad, const Tensor& input,
                           Saved& saved) const {
  const Tensor& keys = context.batch.dropout_keys;
  output_.add_weight_gradients(context, params, grad, saved.attended.flatten(1), keys);
  saved.attended.reset();
  kernels::Qkv grads = context.attention.backward(
      output_.input_gradient(context, params, grad, keys).unflatten(1, {heads_, head_size_}), window_, saved.core);
  saved.core = {};
  const auto grad_of = [&](const std::optional<ParamId>& id) { return id ? params[*id].grad : Tensor(); };
  const Tensor grad_qkv = context.kernels.rope_backward(grads, rope(context, params), saved.qk_before_norm,
                                                        grad_of(q_norm_), grad_of(k_norm_));
  grads = {};
  qkv_.add_weight_gradients(context, params, grad_qkv, input, keys);
  return qkv_.input_gradient(context, params, grad_qkv, keys);
}

}  // namespace longhaul::nn
