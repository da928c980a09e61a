#include "longhaul/nn/lora.hpp"

namespace longhaul::nn {

Lora::Lora(const Context& context, const Params& params, const LinearParams& linear, const Tensor& keys)
    : kernels_(context.kernels),
      params_(params),
      adapters_(linear.adapters),
      down_(params[adapters_.front().down]),
      scale_(adapters_.front().scale / (keys.defined() ? 1 - adapters_.front().dropout : 1)) {
  if (!keys.defined()) return;
  masks_.reserve(adapters_.size());
  for (const LinearParams::Adapter& adapter : adapters_) {
    masks_.push_back({.token_keys = keys,
                      .key = adapter.dropout_key,
                      .first_column = adapter.first_input,
                      .probability = adapter.dropout});
  }
}

template <class Visit>
void Lora::for_each_up(const Tensor& outer, const Tensor& inner, Visit visit) const {
  const int64_t rank = inner.size(1) / std::ssize(adapters_);
  for (int64_t index = 0; index < std::ssize(adapters_); ++index) {
    const LinearParams::Adapter& adapter = adapters_[index];
    visit(params_[adapter.up], outer.narrow(1, adapter.first_output, adapter.outputs),
          inner.narrow(1, index * rank, rank));
  }
}

Tensor Lora::inner(const Tensor& input, Tensor out) const {
  if (!out.defined()) out = input.new_empty({input.size(0), down_.value.size(0)});
  kernels_.lora_inner(out, input, down_.value, masks_, scale_);
  return out;
}

Tensor Lora::inner_gradient(const Tensor& grad) const {
  Tensor grad_inner = grad.new_empty({grad.size(0), down_.value.size(0)});
  for_each_up(grad, grad_inner, [&](const Param& up, const Tensor& columns, const Tensor& own) {
    kernels_.multiply(own, columns, up.value, scale_, false);
  });
  return grad_inner;
}

void Lora::output(const Tensor& inner, const Tensor& output, bool add) const {
  for_each_up(output, inner, [&](const Param& up, const Tensor& columns, const Tensor& own) {
    kernels_.multiply(columns, own, up.value.t(), 1, add);
  });
}

void Lora::input_gradient(const Tensor& grad_inner, const Tensor& grad_input, bool add) const {
  kernels_.lora_input_gradient(grad_input, grad_inner, down_.value, masks_, add);
}

void Lora::add_up_gradients(const Tensor& grad, const Tensor& inner) const {
  for_each_up(grad, inner, [&](const Param& up, const Tensor& columns, const Tensor& own) {
    kernels_.add_weight_gradient(up.grad, columns, own);
  });
}

void Lora::add_down_gradients(const Tensor& grad_inner, const Tensor& input) const {
  kernels_.add_lora_down_gradient(down_.grad, grad_inner, input, masks_);
}

}  // namespace longhaul::nn
