#include "nn/split_norm.hpp"

#include <ATen/TensorOperators.h>

namespace longhaul::nn {
namespace {

Tensor widened(const Tensor& values) { return values.to(kernels::wide(values.scalar_type())); }

// [T,1]: each token's mean over the channels of all tensor ranks.
Tensor mean_over_ranks(const TensorSplit& split, const Tensor& values) {
  return split.gather(values.mean(1, true)).unflatten(0, {split.size(), -1}).mean(0);
}

}  // namespace

Tensor SplitNorm::inverse_rms(const Context& context, const Tensor& values) const {
  return mean_over_ranks(context.split, widened(values).square()).add_(held_.epsilon).rsqrt_();
}

Tensor SplitNorm::own_weight(const Params& params, const Tensor& values) const {
  return widened(params[held_.weight].value.narrow(0, first_channel_, values.size(1))) + held_.weight_offset;
}

void SplitNorm::forward(const Context& context, const Params& params, const Tensor& values) const {
  values.copy_(context.split.size() == 1 ? Norm(held_).forward(context, params, values.contiguous()).normed
                                         : (values * inverse_rms(context, values)).mul_(own_weight(params, values)));
}

void SplitNorm::backward(const Context& context, const Params& params, const Tensor& grad, const Tensor& before) const {
  if (context.split.size() == 1) {
    grad.copy_(Norm(held_).backward(context, params, grad.contiguous(), before.contiguous()));
    return;
  }
  const Tensor scale = inverse_rms(context, before), normed = before * scale;
  if (const Tensor& grad_weight = params[held_.weight].grad; grad_weight.defined()) {
    grad_weight.narrow(0, first_channel_, grad.size(1)).add_((grad * normed).sum(0));
  }
  const Tensor weighted = grad * own_weight(params, before);
  const Tensor along_normed = mean_over_ranks(context.split, weighted * normed);
  grad.copy_(weighted.sub_(normed.mul_(along_normed)).mul_(scale));
}

}  // namespace longhaul::nn
