#include "longhaul/nn/sinks.hpp"

#include <ATen/TensorOperators.h>

#include "nn/gate.hpp"

namespace longhaul::nn {

void add_sinks(const kernels::Attended& result, const AttentionOptions& options) {
  if (!options.sinks.defined()) return;
  const Tensor growth = softplus_of(options.sinks.unsqueeze(1) - result.lse);  // [H,T] of the log-sum-exp
  result.lse.add_(growth);
  result.out.mul_(growth.neg_().exp_().t().unsqueeze(2));
}

// A score's gradient is its probability times grad_out . (its value - out).
void add_sink_gradients(const Tensor& grad_out, const kernels::Attended& result, const AttentionOptions& options) {
  if (!options.grad_sinks.defined()) return;
  const Tensor products = (grad_out * result.out).sum(2, false, result.lse.scalar_type());
  const Tensor probabilities = (options.sinks.unsqueeze(1) - result.lse).contiguous().exp_();
  options.grad_sinks.sub_(probabilities.mul_(products.t()).sum(1));
}

}  // namespace longhaul::nn
