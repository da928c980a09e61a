#pragma once

#include "longhaul/nn/context.hpp"

// A head's sink is one more key, with a learned score and a value of zero. It is folded into the result once that
// covers all other keys, and the kernels' backward pass then takes that result as it takes any merged one. Both
// functions do nothing where the options have no sinks.
namespace longhaul::nn {

void add_sinks(const kernels::Attended& result, const AttentionOptions& options);
void add_sink_gradients(const Tensor& grad_out, const kernels::Attended& result, const AttentionOptions& options);

}  // namespace longhaul::nn
