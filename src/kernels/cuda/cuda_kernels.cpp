#include "kernels/cuda/cuda_kernels.hpp"

#include <cmath>
#include <cstddef>

#include "kernels/cuda/call.hpp"
#include "kernels/cuda/float_product.hpp"
#include "kernels/cuda/launches.hpp"
#include "kernels/dropout_mask.hpp"

namespace longhaul::kernels::nvidia {
namespace {

static_assert(sizeof(TokenSummary) == kLogitSummaryColumns * sizeof(float));
static_assert(offsetof(TokenSummary, log_sum_exp) == kLogSumExp * sizeof(float));
static_assert(offsetof(TokenSummary, target_logit) == kTargetLogit * sizeof(float));
static_assert(offsetof(TokenSummary, best_logit) == kBestLogit * sizeof(float));
static_assert(offsetof(TokenSummary, best_token) == kBestToken * sizeof(float));

bool fits_a_team(const Rope& rope) { return rope.head_size() <= kLargestHead && rope.unturned % 2 == 0; }

// Heads `first` to `first + count` of a fused projection, as [T,count,D].
Tensor heads_in(const Tensor& fused, const Rope& rope, int64_t first, int64_t count) {
  return fused.unflatten(1, {fused.size(1) / rope.head_size(), rope.head_size()}).narrow(1, first, count);
}

Tensor values_in(const Tensor& fused, const Rope& rope) {
  return heads_in(fused, rope, rope.heads + rope.kv_heads, rope.kv_heads);
}

// The query and key heads of `from` go to `fused`, and so do its value heads if defined.
Rotation rotation(const Call& call, const Rope& rope, const Qkv& from, const Tensor& fused) {
  const int64_t tokens = fused.size(0), size = rope.head_size(), all = rope.heads + 2 * rope.kv_heads;
  const int64_t frequencies = rope.cos.size(1);
  return {.element = call.element(),
          .tokens = tokens,
          .heads = static_cast<int>(rope.heads),
          .kv_heads = static_cast<int>(rope.kv_heads),
          .head_size = static_cast<int>(size),
          .frequencies = static_cast<int>(frequencies),
          .cos = call.typed<float>(rope.cos, tokens * frequencies),
          .sin = call.typed<float>(rope.sin, tokens * frequencies),
          .normed = rope.q_norm.defined(),
          .q_norm = call.values(rope.q_norm, size),
          .k_norm = call.values(rope.k_norm, size),
          .epsilon = static_cast<float>(rope.norm.epsilon),
          .weight_offset = static_cast<float>(rope.norm.weight_offset),
          .query_scale = static_cast<float>(rope.query_scale),
          .query_scales = call.typed<float>(rope.query_scales, tokens),
          .q = call.heads(from.q, {tokens, rope.heads, size}),
          .k = call.heads(from.k, {tokens, rope.kv_heads, size}),
          .v = call.heads(from.v, {tokens, rope.kv_heads, size}),
          .to = call.heads(heads_in(fused, rope, 0, all), {tokens, all, size})};
}

// Value heads are normed as query heads would be that have no weight and do not turn.
Rotation value_norm(const Call& call, const Tensor& from, const Tensor& to, double epsilon) {
  return {.element = call.element(),
          .tokens = to.size(0),
          .heads = static_cast<int>(to.size(1)),
          .head_size = static_cast<int>(to.size(2)),
          .normed = true,
          .epsilon = static_cast<float>(epsilon),
          .weight_offset = 1,
          .query_scale = 1,
          .q = call.heads(from, to.sizes()),
          .to = call.heads(to, to.sizes())};
}

Glu gating(const Call& call, const Tensor& gate_up, const Tensor& hidden, Gate gate, bool backward,
           const Tensor& weights = {}, const Tensor& grad_weights = {}) {
  return {.element = call.element(),
          .tokens = hidden.size(0),
          .width = hidden.size(1),
          .gate_up = call.values(gate_up, 2 * hidden.numel()),
          .hidden = call.values(hidden, hidden.numel()),
          .gelu = gate == Gate::gelu,
          .clamped = gate == Gate::clamped,
          .backward = backward,
          .weights = call.typed<float>(weights, hidden.size(0)),
          .grad_weights = call.typed<float>(grad_weights, hidden.size(0))};
}

Logits logits_of(const Call& call, const Tensor& logits, const Tensor& targets, int64_t first_token, double cap) {
  const Heads rows = call.heads(logits, logits.sizes());
  return {.element = call.element(),
          .tokens = logits.size(0),
          .vocabulary = logits.size(1),
          .first_token = first_token,
          .stride = rows.stride,
          .data = rows.data,
          .targets = call.typed<int64_t>(targets, logits.size(0)),
          .cap = static_cast<float>(cap)};
}

TokenSummary* summaries(const Call& call, const Tensor& summary, int64_t tokens) {
  return reinterpret_cast<TokenSummary*>(call.typed<float>(summary, tokens * kLogitSummaryColumns));
}

}  // namespace

bool CudaKernels::fuses(const Tensor& tensor) const {
  return tensor.device() == gpu_.place && (tensor.scalar_type() == at::kFloat || tensor.scalar_type() == at::kBFloat16);
}

Normed CudaKernels::add_rms_norm(const Tensor& input, const Tensor& branch, const Tensor& weight,
                                 const NormOptions& options) const {
  const int64_t channels = input.size(1), count = input.numel();
  if (!fuses(input) || channels > kMostChannels) return ReferenceKernels::add_rms_norm(input, branch, weight, options);
  const Call call(gpu_, "add_rms_norm", input);
  Normed result{branch.defined() ? call.empty(input.sizes()) : input, call.empty(input.sizes())};
  call.run(AddRmsNorm{call.element(), input.size(0), static_cast<int>(channels), static_cast<float>(options.epsilon),
                      static_cast<float>(options.weight_offset), call.values(input, count), call.values(branch, count),
                      call.values(weight, channels), result.sum.data_ptr(), result.normed.data_ptr()});
  return result;
}

Tensor CudaKernels::rms_norm_backward(const Tensor& grad_normed, const Tensor& grad_residual, const Tensor& sum,
                                      const Tensor& weight, const NormOptions& options,
                                      const Tensor& grad_weight) const {
  const int64_t channels = sum.size(1), count = sum.numel();
  if (!fuses(sum) || channels > kMostChannels) {
    return ReferenceKernels::rms_norm_backward(grad_normed, grad_residual, sum, weight, options, grad_weight);
  }
  const Call call(gpu_, "rms_norm_backward", sum);
  Tensor grad_sum = call.empty(sum.sizes());
  call.run(RmsNormBackward{call.element(), sum.size(0), static_cast<int>(channels), static_cast<float>(options.epsilon),
                           static_cast<float>(options.weight_offset), call.values(grad_normed, count),
                           call.values(grad_residual, count), call.values(sum, count), call.values(weight, channels),
                           grad_sum.data_ptr(), call.typed<float>(grad_weight, channels)});
  return grad_sum;
}

void CudaKernels::rope(const Tensor& qkv, const Rope& rope) const {
  if (!fuses(qkv) || !fits_a_team(rope)) return ReferenceKernels::rope(qkv, rope);
  const Call call(gpu_, "rope", qkv);
  const Tensor q = heads_in(qkv, rope, 0, rope.heads), k = heads_in(qkv, rope, rope.heads, rope.kv_heads);
  call.run(rotation(call, rope, {q, k, {}}, qkv));
  if (rope.value_epsilon) call.run(value_norm(call, values_in(qkv, rope), values_in(qkv, rope), *rope.value_epsilon));
}

Tensor CudaKernels::rope_backward(const Qkv& grads, const Rope& rope, const Tensor& before, const Tensor& grad_q_norm,
                                  const Tensor& grad_k_norm) const {
  if (!fuses(grads.q) || !fits_a_team(rope)) {
    return ReferenceKernels::rope_backward(grads, rope, before, grad_q_norm, grad_k_norm);
  }
  const Call call(gpu_, "rope_backward", grads.q);
  const int64_t tokens = grads.q.size(0), size = rope.head_size(), turned = rope.heads + rope.kv_heads;
  Tensor grad_qkv = call.empty({tokens, (turned + rope.kv_heads) * size});
  const Tensor inputs = rope.q_norm.defined() ? heads_in(before, rope, 0, turned) : Tensor();
  const Qkv from{grads.q, grads.k, rope.value_epsilon ? Tensor() : grads.v};
  call.run(RotationBackward{rotation(call, rope, from, grad_qkv), call.heads(inputs, {tokens, turned, size}),
                            call.typed<float>(grad_q_norm, size), call.typed<float>(grad_k_norm, size)});
  if (rope.value_epsilon) {
    call.run(RotationBackward{.rotation = value_norm(call, grads.v, values_in(grad_qkv, rope), *rope.value_epsilon),
                              .before = call.heads(values_in(before, rope), grads.v.sizes())});
  }
  return grad_qkv;
}

Tensor CudaKernels::glu(const Tensor& gate_up, Gate gate) const {
  if (!fuses(gate_up)) return ReferenceKernels::glu(gate_up, gate);
  const Call call(gpu_, "glu", gate_up);
  Tensor hidden = call.empty({gate_up.size(0), gate_up.size(1) / 2});
  call.run(gating(call, gate_up, hidden, gate, false));
  return hidden;
}

void CudaKernels::glu_backward(const Tensor& grad, const Tensor& gate_up, Gate gate) const {
  if (!fuses(gate_up)) return ReferenceKernels::glu_backward(grad, gate_up, gate);
  const Call call(gpu_, "glu_backward", gate_up);
  call.run(gating(call, gate_up, grad, gate, true));
}

Tensor CudaKernels::weighted_glu(const Tensor& gate_up, Gate gate, const Tensor& weights) const {
  if (!fuses(gate_up)) return ReferenceKernels::weighted_glu(gate_up, gate, weights);
  const Call call(gpu_, "weighted_glu", gate_up);
  Tensor hidden = call.empty({gate_up.size(0), gate_up.size(1) / 2});
  call.run(gating(call, gate_up, hidden, gate, false, weights));
  return hidden;
}

Tensor CudaKernels::weighted_glu_backward(const Tensor& grad, const Tensor& gate_up, Gate gate,
                                          const Tensor& weights) const {
  if (!fuses(gate_up)) return ReferenceKernels::weighted_glu_backward(grad, gate_up, gate, weights);
  const Call call(gpu_, "weighted_glu_backward", gate_up);
  Tensor grad_weights = call.empty_floats(weights.sizes());
  call.run(gating(call, gate_up, grad, gate, true, weights, grad_weights));
  return grad_weights;
}

Tensor CudaKernels::dropout(const Tensor& input, const Dropout& dropout, const Tensor& sum) const {
  if (!fuses(input)) return ReferenceKernels::dropout(input, dropout, sum);
  const Call call(gpu_, "dropout", input);
  Tensor output = sum.defined() ? sum : call.empty(input.sizes());
  call.run(DropValues{call.element(), input.size(0), input.size(1), dropout.first_column,
                      call.typed<int64_t>(dropout.token_keys, input.size(0)), dropout.key,
                      dropout_threshold(dropout.probability), call.values(input, input.numel()),
                      call.values(output, input.numel()), sum.defined()});
  return output;
}

Tensor CudaKernels::logit_summary(const Tensor& logits, const Tensor& targets, int64_t first_token, double cap) const {
  if (!fuses(logits)) return ReferenceKernels::logit_summary(logits, targets, first_token, cap);
  const Call call(gpu_, "logit_summary", logits);
  Tensor summary = call.empty_floats({logits.size(0), kLogitSummaryColumns});
  call.run(
      SummarizeLogits{logits_of(call, logits, targets, first_token, cap), summaries(call, summary, logits.size(0))});
  return summary;
}

Tensor CudaKernels::cross_entropy(const Tensor& logits, const Tensor& summary, const Tensor& targets,
                                  int64_t first_token, double cap, const Tensor& weights, bool dft) const {
  if (!fuses(logits)) return ReferenceKernels::cross_entropy(logits, summary, targets, first_token, cap, weights, dft);
  const Call call(gpu_, "cross_entropy", logits);
  const int64_t tokens = logits.size(0);
  Tensor losses = call.empty_floats({tokens});
  call.run(CrossEntropy{logits_of(call, logits, targets, first_token, cap), summaries(call, summary, tokens),
                        call.typed<float>(weights, tokens), dft, losses.data_ptr<float>()});
  return losses;
}

void CudaKernels::embedding_backward(const Tensor& grad, const Tensor& rows, const Tensor& grad_table) const {
  if (!fuses(grad)) return ReferenceKernels::embedding_backward(grad, rows, grad_table);
  const Call call(gpu_, "embedding_backward", grad);
  const int64_t tokens = grad.size(0), channels = grad.size(1), vocabulary = grad_table.size(0);
  const auto [sorted_rows, sorted_tokens] = rows.sort(/*stable=*/true, /*dim=*/0, /*descending=*/false);
  call.run(EmbeddingBackward{call.element(), tokens, channels, vocabulary, call.values(grad, grad.numel()),
                             call.typed<int64_t>(sorted_rows, tokens), call.typed<int64_t>(sorted_tokens, tokens),
                             call.typed<float>(grad_table, vocabulary * channels)});
}

void CudaKernels::add_weight_gradient(const Tensor& grad_weight, const Tensor& grad_out, const Tensor& input) const {
  if (!fuses(input)) return ReferenceKernels::add_weight_gradient(grad_weight, grad_out, input);
  multiply_into_floats(grad_weight, grad_out.t(), input, true);
}

void CudaKernels::add_squares(const Tensor& values, const Tensor& total) const {
  if (!fuses(values)) return ReferenceKernels::add_squares(values, total);
  const Call call(gpu_, "add_squares", values);
  call.run(AddSquares{values.numel(), call.typed<float>(values, values.numel()), call.typed<double>(total, 1)});
}

void CudaKernels::adamw(const AdamState& state, const AdamStep& step) const {
  const Tensor& weights = state.working.defined() ? state.working : state.master;
  if (!fuses(state.master) || !fuses(weights)) return ReferenceKernels::adamw(state, step);
  const Call call(gpu_, "adamw", weights);
  const int64_t count = state.master.numel();
  const auto correction = [&](double beta) { return 1 - std::pow(beta, static_cast<double>(step.update)); };
  call.run(AdamW{.element = call.element(),
                 .count = count,
                 .decayed = state.decayed,
                 .master = call.typed<float>(state.master, count),
                 .first_moment = call.typed<float>(state.first_moment, count),
                 .second_moment = call.typed<float>(state.second_moment, count),
                 .gradient = call.typed<float>(state.gradient, count),
                 .working = call.values(state.working, count),
                 .gradient_scale = static_cast<float>(step.gradient_scale),
                 .decay = static_cast<float>(1 - step.learning_rate * step.weight_decay),
                 .first_rate = static_cast<float>(1 - step.beta1),
                 .second_rate = static_cast<float>(1 - step.beta2),
                 .beta2 = static_cast<float>(step.beta2),
                 .epsilon = static_cast<float>(step.epsilon),
                 .step_size = static_cast<float>(step.learning_rate / correction(step.beta1)),
                 .second_correction = static_cast<float>(1 / std::sqrt(correction(step.beta2)))});
}

}  // namespace longhaul::kernels::nvidia
