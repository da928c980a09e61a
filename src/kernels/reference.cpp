#include "longhaul/kernels/reference.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/where.h>

#include <cmath>

#include "kernels/dropout_mask.hpp"

namespace longhaul::kernels {
namespace {

Tensor widen(const Tensor& tensor) { return tensor.to(wide(tensor.scalar_type())); }

Tensor inverse_rms(const Tensor& values, double epsilon) { return (values.square().mean(-1, true) + epsilon).rsqrt(); }

// Over the last dimension; all wide.
Tensor norm_gradient(const Tensor& grad, const Tensor& values, const Tensor& weight, double epsilon,
                     const Tensor& grad_weight) {
  const Tensor scale = inverse_rms(values, epsilon), unit = values * scale, weighted = grad * widen(weight);
  if (grad_weight.defined()) grad_weight.add_((grad * unit).flatten(0, -2).sum(0));
  return (weighted - unit * (weighted * unit).mean(-1, true)) * scale;
}

// heads [T,heads,D]; direction -1 turns back.
Tensor rotate(const Tensor& heads, const Rope& rope, int direction) {
  const Tensor cos = rope.cos.unsqueeze(1), sin = rope.sin.unsqueeze(1) * direction;
  const std::vector<Tensor> half = heads.chunk(2, -1);
  return at::cat({half[0] * cos - half[1] * sin, half[1] * cos + half[0] * sin}, -1);
}

Tensor heads_of(const Tensor& fused, const Rope& rope, int64_t first, int64_t count) {
  const int64_t size = 2 * rope.cos.size(1);
  return fused.narrow(1, first * size, count * size).unflatten(1, {count, size});
}

// Indices into [0, count), and which of them were there to begin with.
struct Inside {
  Inside(const Tensor& wanted, int64_t count) : index(wanted.clamp(0, count - 1)), found(index == wanted) {}
  Tensor index, found;
};

}  // namespace

Normed ReferenceKernels::add_rms_norm(const Tensor& input, const Tensor& branch, const Tensor& weight,
                                      double epsilon) const {
  const Tensor sum = branch.defined() ? input + branch : input, values = widen(sum);
  return {sum, (values * inverse_rms(values, epsilon)).mul_(weight).to(sum.scalar_type())};
}

Tensor ReferenceKernels::rms_norm_backward(const Tensor& grad_normed, const Tensor& grad_residual, const Tensor& sum,
                                           const Tensor& weight, double epsilon, const Tensor& grad_weight) const {
  const Tensor grad = norm_gradient(widen(grad_normed), widen(sum), weight, epsilon, grad_weight);
  if (grad_residual.defined()) grad.add_(grad_residual);
  return grad.to(sum.scalar_type());
}

void ReferenceKernels::rope(const Tensor& qkv, const Rope& rope) const {
  const auto apply = [&](const Tensor& heads, const Tensor& norm) {
    Tensor values = widen(heads);
    if (norm.defined()) values = values * inverse_rms(values, rope.epsilon) * norm;
    heads.copy_(rotate(values, rope, 1));
  };
  apply(heads_of(qkv, rope, 0, rope.heads), rope.q_norm);
  apply(heads_of(qkv, rope, rope.heads, rope.kv_heads), rope.k_norm);
}

Tensor ReferenceKernels::rope_backward(const Qkv& grads, const Rope& rope, const Tensor& qk_before,
                                       const Tensor& grad_q_norm, const Tensor& grad_k_norm) const {
  const auto undo = [&](const Tensor& grad, int64_t first, const Tensor& norm, const Tensor& grad_norm) {
    Tensor values = rotate(widen(grad), rope, -1);
    if (norm.defined()) {
      const Tensor before = widen(heads_of(qk_before, rope, first, grad.size(1)));
      values = norm_gradient(values, before, norm, rope.epsilon, grad_norm);
    }
    return values.to(grad.scalar_type());
  };
  const Tensor q = undo(grads.q, 0, rope.q_norm, grad_q_norm), k = undo(grads.k, rope.heads, rope.k_norm, grad_k_norm);
  return at::cat({q, k, grads.v}, 1).flatten(1);
}

Tensor ReferenceKernels::swiglu(const Tensor& gate_up) const {
  const std::vector<Tensor> half = widen(gate_up).chunk(2, 1);
  return at::silu(half[0]).mul_(half[1]).to(gate_up.scalar_type());
}

void ReferenceKernels::swiglu_backward(const Tensor& grad, const Tensor& gate_up) const {
  const std::vector<Tensor> half = widen(gate_up).chunk(2, 1);
  const Tensor &gate = half[0], &up = half[1];
  const Tensor sigmoid = gate.sigmoid(), silu = gate * sigmoid, upstream = widen(grad), activation = silu * up;
  gate_up.copy_(at::cat({upstream * up * (sigmoid + silu * (1 - sigmoid)), upstream * silu}, 1));
  grad.copy_(activation);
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

Tensor ReferenceKernels::logit_summary(const Tensor& logits, const Tensor& targets, int64_t first_token) const {
  const Tensor values = widen(logits);
  const Inside target(targets - first_token, logits.size(1));
  const Tensor target_logit = at::where(target.found, values.gather(1, target.index.unsqueeze(1)).squeeze(1), 0);
  const auto [best, best_index] = values.max(1);
  return at::stack({values.logsumexp(1), target_logit, best, (best_index + first_token).to(values.scalar_type())}, 1);
}

Tensor ReferenceKernels::cross_entropy(const Tensor& logits, const Tensor& summary, const Tensor& targets,
                                       int64_t first_token, const Tensor& weights, bool dft) const {
  const Tensor lse = summary.select(1, kLogSumExp), loss = lse - summary.select(1, kTargetLogit);
  const Tensor weight = dft ? weights * (-loss).exp() : weights;
  const Inside target(targets - first_token, logits.size(1));
  const Tensor grad = (logits - lse.unsqueeze(1)).exp_();
  grad.scatter_add_(1, target.index.unsqueeze(1), -target.found.to(grad.scalar_type()).unsqueeze(1));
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
