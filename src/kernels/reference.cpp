#include "longhaul/kernels/reference.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/where.h>

#include <cmath>

#include "kernels/clamped_gate.hpp"
#include "kernels/dropout_mask.hpp"
#include "kernels/gelu.hpp"
#include "kernels/widen.hpp"

namespace longhaul::kernels {
namespace {

Tensor inverse_rms(const Tensor& values, double epsilon) { return (values.square().mean(-1, true) + epsilon).rsqrt(); }

// What a norm multiplies by, wide; 1 without a weight.
Tensor gain_of(const Tensor& weight, const NormOptions& options, const Tensor& values) {
  return weight.defined() ? widen(weight) + options.weight_offset : values.new_ones({1});
}

// These two work over the last dimension, on wide values.
Tensor normalize(const Tensor& values, const Tensor& weight, const NormOptions& options) {
  return (values * inverse_rms(values, options.epsilon)).mul_(gain_of(weight, options, values));
}

Tensor norm_gradient(const Tensor& grad, const Tensor& values, const Tensor& weight, const NormOptions& options,
                     const Tensor& grad_weight) {
  const Tensor scale = inverse_rms(values, options.epsilon), unit = values * scale;
  const Tensor weighted = grad * gain_of(weight, options, values);
  if (grad_weight.defined()) grad_weight.add_((grad * unit).flatten(0, -2).sum(0));
  return (weighted - unit * (weighted * unit).mean(-1, true)) * scale;
}

// heads [T,heads,D]; direction -1 turns back.
Tensor rotate(const Tensor& heads, const Rope& rope, int direction) {
  const Tensor cos = rope.cos.unsqueeze(1), sin = rope.sin.unsqueeze(1) * direction;
  const std::vector<Tensor> part = heads.split_with_sizes({cos.size(2), cos.size(2), rope.unturned}, -1);
  return at::cat({part[0] * cos - part[1] * sin, part[1] * cos + part[0] * sin, part[2]}, -1);
}

Tensor scale_queries(const Tensor& heads, const Rope& rope) {
  if (!rope.query_scales.defined()) return heads * rope.query_scale;
  return heads * (rope.query_scales * rope.query_scale).unsqueeze(1).unsqueeze(2);
}

Tensor heads_of(const Tensor& fused, const Rope& rope, int64_t first, int64_t count) {
  const int64_t size = rope.head_size();
  return fused.narrow(1, first * size, count * size).unflatten(1, {count, size});
}

// The two factors, before the gate's activation.
std::vector<Tensor> gate_and_up(const Tensor& gate_up, Gate gate) {
  std::vector<Tensor> half = widen(gate_up).chunk(2, 1);
  if (gate != Gate::clamped) return half;
  return {half[0].clamp_max(kClampedLimit), half[1].clamp(-kClampedLimit, kClampedLimit).add_(1)};
}

// Each activation is x * sigmoid(u). These two give u and its slope.
Tensor gate_argument(const Tensor& x, Gate gate) {
  if (gate == Gate::clamped) return x * kClampedSlope;
  return gate == Gate::gelu ? x * (kGeluLinear + kGeluCubic * x.square()) : x;
}

Tensor gate_argument_slope(const Tensor& x, Gate gate) {
  if (gate == Gate::clamped) return x.new_full({1}, kClampedSlope);
  return gate == Gate::gelu ? kGeluLinear + 3 * kGeluCubic * x.square() : x.new_ones({1});
}

// Indices into [0, count), and which of them were there to begin with.
struct Inside {
  Inside(const Tensor& wanted, int64_t count) : index(wanted.clamp(0, count - 1)), found(index == wanted) {}
  Tensor index, found;
};

}  // namespace

Normed ReferenceKernels::add_rms_norm(const Tensor& input, const Tensor& branch, const Tensor& weight,
                                      const NormOptions& options) const {
  const Tensor sum = branch.defined() ? input + branch : input;
  return {sum, normalize(widen(sum), weight, options).to(sum.scalar_type())};
}

Tensor ReferenceKernels::rms_norm_backward(const Tensor& grad_normed, const Tensor& grad_residual, const Tensor& sum,
                                           const Tensor& weight, const NormOptions& options,
                                           const Tensor& grad_weight) const {
  const Tensor grad = norm_gradient(widen(grad_normed), widen(sum), weight, options, grad_weight);
  if (grad_residual.defined()) grad.add_(grad_residual);
  return grad.to(sum.scalar_type());
}

void ReferenceKernels::rope(const Tensor& qkv, const Rope& rope) const {
  const auto turned = [&](const Tensor& heads, const Tensor& norm) {
    return rotate(norm.defined() ? normalize(widen(heads), norm, rope.norm) : widen(heads), rope, 1);
  };
  const Tensor q = heads_of(qkv, rope, 0, rope.heads), k = heads_of(qkv, rope, rope.heads, rope.kv_heads);
  const Tensor v = heads_of(qkv, rope, rope.heads + rope.kv_heads, rope.kv_heads);
  q.copy_(scale_queries(turned(q, rope.q_norm), rope));
  k.copy_(turned(k, rope.k_norm));
  if (rope.value_epsilon) v.copy_(normalize(widen(v), {}, {.epsilon = *rope.value_epsilon}));
}

Tensor ReferenceKernels::rope_backward(const Qkv& grads, const Rope& rope, const Tensor& before,
                                       const Tensor& grad_q_norm, const Tensor& grad_k_norm) const {
  const at::ScalarType type = grads.q.scalar_type();
  const auto undo = [&](const Tensor& grad, int64_t first, const Tensor& norm, const Tensor& grad_norm) {
    const Tensor unturned = rotate(grad, rope, -1);
    if (!norm.defined()) return unturned.to(type);
    const Tensor input = widen(heads_of(before, rope, first, grad.size(1)));
    return norm_gradient(unturned, input, norm, rope.norm, grad_norm).to(type);
  };
  const Tensor q = undo(scale_queries(widen(grads.q), rope), 0, rope.q_norm, grad_q_norm);
  const Tensor k = undo(widen(grads.k), rope.heads, rope.k_norm, grad_k_norm);
  Tensor v = grads.v;
  if (rope.value_epsilon) {
    const Tensor input = widen(heads_of(before, rope, rope.heads + rope.kv_heads, rope.kv_heads));
    v = norm_gradient(widen(v), input, {}, {.epsilon = *rope.value_epsilon}, {}).to(type);
  }
  return at::cat({q, k, v}, 1).flatten(1);
}

Tensor ReferenceKernels::glu(const Tensor& gate_up, Gate gate) const {
  const std::vector<Tensor> half = gate_and_up(gate_up, gate);
  if (gate == Gate::clamped) {
    return gate_argument(half[0], gate).sigmoid_().mul_(half[0]).mul_(half[1]).to(gate_up.scalar_type());
  }
  const Tensor active = gate == Gate::gelu ? at::gelu(half[0], "tanh") : at::silu(half[0]);
  return active.mul_(half[1]).to(gate_up.scalar_type());
}

void ReferenceKernels::glu_backward(const Tensor& grad, const Tensor& gate_up, Gate gate) const {
  const std::vector<Tensor> half = gate_and_up(gate_up, gate);
  const Tensor &input = half[0], &up = half[1];
  const Tensor open = gate_argument(input, gate).sigmoid(), active = input * open, hidden = active * up;
  const Tensor slope = open + active * (1 - open) * gate_argument_slope(input, gate), upstream = widen(grad);
  const Tensor grad_gate = upstream * up * slope, grad_up = upstream * active;
  if (gate == Gate::clamped) {
    const std::vector<Tensor> given = gate_up.chunk(2, 1);
    grad_gate.masked_fill_(given[0].gt(kClampedLimit), 0);
    grad_up.masked_fill_(given[1].abs().gt(kClampedLimit), 0);
  }
  gate_up.copy_(at::cat({grad_gate, grad_up}, 1));
  grad.copy_(hidden);
}

Tensor ReferenceKernels::weighted_glu(const Tensor& gate_up, Gate gate, const Tensor& weights) const {
  return glu(widen(gate_up), gate).mul_(weights.unsqueeze(1)).to(gate_up.scalar_type());
}

Tensor ReferenceKernels::weighted_glu_backward(const Tensor& grad, const Tensor& gate_up, Gate gate,
                                               const Tensor& weights) const {
  const Tensor factors = weights.unsqueeze(1), hidden = grad * factors, gates = widen(gate_up);
  glu_backward(hidden, gates, gate);
  Tensor grad_weights = (hidden * grad).sum(1);
  gate_up.copy_(gates);
  grad.copy_(hidden.mul_(factors));
  return grad_weights;
}

Tensor ReferenceKernels::dropout(const Tensor& input, const Dropout& dropout, const Tensor& sum) const {
  const Tensor keys = dropout.token_keys.cpu(), dropped = keys.new_empty(input.sizes(), at::kBool);
  bool* flag = dropped.data_ptr<bool>();
  for (int64_t token = 0; token < input.size(0); ++token) {
    const uint64_t row_key = dropout_row_key(keys.data_ptr<int64_t>()[token], dropout.key);
    for (int64_t column = 0; column < input.size(1); ++column) {
      *flag++ = !dropout_keeps(row_key, dropout.first_column + column, dropout_threshold(dropout.probability));
    }
  }
  const Tensor kept = input.masked_fill(dropped.to(input.device()), 0);
  return sum.defined() ? sum.add_(kept) : kept;
}

Tensor ReferenceKernels::logit_summary(const Tensor& logits, const Tensor& targets, int64_t first_token,
                                       double cap) const {
  const Tensor raw = widen(logits), values = capped(raw, cap);
  const Inside target(targets - first_token, logits.size(1));
  const Tensor target_logit = at::where(target.found, values.gather(1, target.index.unsqueeze(1)).squeeze(1), 0);
  const auto [best, best_index] = raw.max(1);
  return at::stack({values.logsumexp(1), target_logit, best, (best_index + first_token).to(values.scalar_type())}, 1);
}

Tensor ReferenceKernels::cross_entropy(const Tensor& logits, const Tensor& summary, const Tensor& targets,
                                       int64_t first_token, double cap, const Tensor& weights, bool dft) const {
  const Tensor lse = summary.select(1, kLogSumExp), loss = lse - summary.select(1, kTargetLogit);
  const Tensor weight = dft ? weights * (-loss).exp() : weights;
  const Inside target(targets - first_token, logits.size(1));
  const Tensor values = capped(logits, cap), grad = (values - lse.unsqueeze(1)).exp_();
  grad.scatter_add_(1, target.index.unsqueeze(1), -target.found.to(grad.scalar_type()).unsqueeze(1));
  if (cap != 0) grad.mul_(1 - (values / cap).square_());
  logits.copy_(grad.mul_(weight.unsqueeze(1)));
  return weight * loss;
}

void ReferenceKernels::embedding_backward(const Tensor& grad, const Tensor& rows, const Tensor& grad_table) const {
  const Inside row(rows, grad_table.size(0));
  grad_table.index_add_(0, row.index, at::where(row.found.unsqueeze(1), widen(grad), 0));
}

void ReferenceKernels::multiply(const Tensor& out, const Tensor& left, const Tensor& right, double scale,
                                bool add) const {
  out.addmm_(left, right, add ? 1 : 0, scale);
}

void ReferenceKernels::multiply_groups(const Tensor& out, const Tensor& left, const Tensor& right,
                                       at::IntArrayRef rows) const {
  for (int64_t group = 0, first = 0; group < std::ssize(rows); first += rows[group++]) {
    if (rows[group] == 0) continue;
    multiply(out.narrow(0, first, rows[group]), left.narrow(0, first, rows[group]), right[group], 1, false);
  }
}

void ReferenceKernels::add_weight_gradient(const Tensor& grad_weight, const Tensor& grad_out,
                                           const Tensor& input) const {
  grad_weight.addmm_(widen(grad_out).t(), widen(input));
}

void ReferenceKernels::add_squares(const Tensor& values, const Tensor& total) const {
  total.add_(values.to(at::kDouble).square().sum());
}

void ReferenceKernels::adamw(const AdamState& state, const AdamStep& step) const {
  const Tensor grad = state.gradient * step.gradient_scale;
  state.master.narrow(0, 0, state.decayed).mul_(1 - step.learning_rate * step.weight_decay);
  state.first_moment.lerp_(grad, 1 - step.beta1);
  state.second_moment.mul_(step.beta2).addcmul_(grad, grad, 1 - step.beta2);
  const Tensor denominator =
      state.second_moment.sqrt() / std::sqrt(1 - std::pow(step.beta2, step.update)) + step.epsilon;
  state.master.addcdiv_(state.first_moment, denominator, -step.learning_rate / (1 - std::pow(step.beta1, step.update)));
  if (state.working.defined()) state.working.copy_(state.master);
}

}  // namespace longhaul::kernels
