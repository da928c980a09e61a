#include "kernels/cpu/kernels.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "longhaul/base/arithmetic.hpp"

#include "kernels/cpu/loops.hpp"
#include "kernels/cpu/profiled.hpp"
#include "kernels/cpu/rows.hpp"
#include "kernels/cpu/threads.hpp"
#include "kernels/dropout_mask.hpp"

namespace longhaul::kernels {
namespace {

// Sums go by fixed blocks, so that they do not depend on the number of threads.
constexpr int64_t kBlockValues = 16384;

// By Gate.
constexpr std::array kGlus{loops::swiglu, loops::geglu, loops::clamped_glu};
constexpr std::array kGluBackwards{loops::swiglu_backward, loops::geglu_backward, loops::clamped_glu_backward};

// A Rope at work on one head of one token. Heads count through queries, keys and values.
class HeadSteps {
 public:
  explicit HeadSteps(const Rope& rope)
      : rope_(rope),
        size_(rope.head_size()),
        pairs_(rope.cos.size(1)),
        gains_{gain_of(rope.q_norm, rope.norm), gain_of(rope.k_norm, rope.norm),
               rope.value_epsilon ? rope.cos.new_ones({size_}) : Tensor()},
        gain_rows_{Rows(gains_[kQuery]), Rows(gains_[kKey]), Rows(gains_[kValue])},
        cos_(rope.cos),
        sin_(rope.sin),
        query_scales_(rope.query_scales) {}

  void forward(int64_t token, int64_t head, float* values) const {
    const Kind kind = kind_of(head);
    if (gain_rows_[kind]) loops::rms_norm(size_, values, gain_rows_[kind][0], epsilon(kind), values);
    turn(token, kind, 1, values);
  }

  // `norm_sums` [2,D], if not null, gains the gradients of the query and key norms' weights.
  void backward(int64_t token, int64_t head, const Rows& before, float* grad, float* norm_sums) const {
    const Kind kind = kind_of(head);
    turn(token, kind, -1, grad);
    if (!gain_rows_[kind]) return;
    loops::rms_norm_backward(size_, grad, before[token] + head * size_, gain_rows_[kind][0], epsilon(kind), grad,
                             norm_sums == nullptr || kind == kValue ? nullptr : norm_sums + kind * size_);
  }

 private:
  enum Kind : uint8_t { kQuery, kKey, kValue };

  Kind kind_of(int64_t head) const {
    if (head < rope_.heads) return kQuery;
    return head < rope_.heads + rope_.kv_heads ? kKey : kValue;
  }

  float epsilon(Kind kind) const {
    return static_cast<float>(kind == kValue ? rope_.value_epsilon.value_or(0) : rope_.norm.epsilon);
  }

  void turn(int64_t token, Kind kind, float direction, float* values) const {
    if (kind == kValue) return;
    loops::rotate(pairs_, values, cos_[token], sin_[token], direction, values);
    const float factor = static_cast<float>(rope_.query_scale) * (query_scales_ ? *query_scales_[token] : 1);
    if (kind == kQuery && factor != 1) loops::rescale(size_, factor, values);
  }

  const Rope& rope_;
  int64_t size_, pairs_;
  std::array<Tensor, 3> gains_;  // by Kind; undefined where there is no norm
  std::array<Rows, 3> gain_rows_;
  Rows cos_, sin_, query_scales_;
};

// A token's logits as the loss sees them. Capped ones are in this thread's scratch memory.
const float* capped(int64_t width, const float* logits, double cap) {
  if (cap == 0) return logits;
  float* result = simd::scratch(width);
  loops::soft_cap(width, logits, static_cast<float>(cap), result);
  return result;
}

}  // namespace

Normed CpuKernels::add_rms_norm(const Tensor& input, const Tensor& branch, const Tensor& weight,
                                const NormOptions& options) const {
  const Profiled profiled(__func__);
  if (!is_float(input)) return ReferenceKernels::add_rms_norm(input, branch, weight, options);
  Normed result{branch.defined() ? input.new_empty(input.sizes()) : input, input.new_empty(input.sizes())};
  const Tensor gain = gain_of(weight, options);
  const Rows inputs(input), branches(branch), sums(result.sum), normed(result.normed), weights(gain);
  const int64_t width = input.size(1);
  for_each_token(input, [&](int64_t token) {
    if (branches) loops::add(width, inputs[token], branches[token], sums[token]);
    loops::rms_norm(width, sums[token], weights[0], options.epsilon, normed[token]);
  });
  return result;
}

Tensor CpuKernels::rms_norm_backward(const Tensor& grad_normed, const Tensor& grad_residual, const Tensor& sum,
                                     const Tensor& weight, const NormOptions& options,
                                     const Tensor& grad_weight) const {
  const Profiled profiled(__func__);
  if (!is_float(sum)) {
    return ReferenceKernels::rms_norm_backward(grad_normed, grad_residual, sum, weight, options, grad_weight);
  }
  Tensor result = sum.new_empty(sum.sizes());
  const Tensor gain = gain_of(weight, options);
  const Rows grads(grad_normed), residuals(grad_residual), sums(sum), results(result), weights(gain);
  const int64_t width = sum.size(1);
  const Tensor added = sum_over_tokens(sum, width, grad_weight.defined(), [&](int64_t token, float* weight_sums) {
    loops::rms_norm_backward(width, grads[token], sums[token], weights[0], options.epsilon, results[token],
                             weight_sums);
    if (residuals) loops::add(width, results[token], residuals[token], results[token]);
  });
  if (grad_weight.defined()) grad_weight.add_(added);
  return result;
}

void CpuKernels::rope(const Tensor& qkv, const Rope& rope) const {
  const Profiled profiled(__func__);
  if (!is_float(qkv)) return ReferenceKernels::rope(qkv, rope);
  const Rows rows(qkv);
  const HeadSteps steps(rope);
  const int64_t size = rope.head_size(), all = rope.heads + 2 * rope.kv_heads;
  for_each_token(qkv, [&](int64_t token) {
    for (int64_t head = 0; head < all; ++head) steps.forward(token, head, rows[token] + head * size);
  });
}

Tensor CpuKernels::rope_backward(const Qkv& grads, const Rope& rope, const Tensor& before, const Tensor& grad_q_norm,
                                 const Tensor& grad_k_norm) const {
  const Profiled profiled(__func__);
  if (!is_float(grads.q)) return ReferenceKernels::rope_backward(grads, rope, before, grad_q_norm, grad_k_norm);
  const int64_t size = rope.head_size(), all = rope.heads + 2 * rope.kv_heads;
  Tensor result = grads.q.new_empty({grads.q.size(0), all * size});
  const Rows q(grads.q), k(grads.k), v(grads.v), results(result), inputs(before);
  const HeadSteps steps(rope);
  const bool trained = grad_q_norm.defined() || grad_k_norm.defined();
  const Tensor added = sum_over_tokens(result, 2 * size, trained, [&](int64_t token, float* norm_sums) {
    float* next = std::copy_n(q[token], rope.heads * size, results[token]);
    next = std::copy_n(k[token], rope.kv_heads * size, next);
    std::copy_n(v[token], rope.kv_heads * size, next);
    for (int64_t head = 0; head < all; ++head) {
      steps.backward(token, head, inputs, results[token] + head * size, norm_sums);
    }
  });
  if (grad_q_norm.defined()) grad_q_norm.add_(added.narrow(0, 0, size));
  if (grad_k_norm.defined()) grad_k_norm.add_(added.narrow(0, size, size));
  return result;
}

Tensor CpuKernels::glu(const Tensor& gate_up, Gate gate) const {
  const Profiled profiled(__func__);
  if (!is_float(gate_up)) return ReferenceKernels::glu(gate_up, gate);
  const int64_t width = gate_up.size(1) / 2;
  Tensor result = gate_up.new_empty({gate_up.size(0), width});
  const Rows gates(gate_up), results(result);
  const auto loop = kGlus.at(static_cast<size_t>(gate));
  for_each_token(gate_up, [&](int64_t token) { loop(width, gates[token], gates[token] + width, results[token]); });
  return result;
}

void CpuKernels::glu_backward(const Tensor& grad, const Tensor& gate_up, Gate gate) const {
  const Profiled profiled(__func__);
  if (!is_float(gate_up)) return ReferenceKernels::glu_backward(grad, gate_up, gate);
  const Rows grads(grad), gates(gate_up);
  const int64_t width = grad.size(1);
  const auto loop = kGluBackwards.at(static_cast<size_t>(gate));
  for_each_token(gate_up, [&](int64_t token) { loop(width, grads[token], gates[token], gates[token] + width); });
}

Tensor CpuKernels::weighted_glu(const Tensor& gate_up, Gate gate, const Tensor& weights) const {
  const Profiled profiled(__func__);
  if (!is_float(gate_up)) return ReferenceKernels::weighted_glu(gate_up, gate, weights);
  const int64_t width = gate_up.size(1) / 2;
  Tensor result = gate_up.new_empty({gate_up.size(0), width});
  const Rows gates(gate_up), factors(weights), results(result);
  const auto loop = kGlus.at(static_cast<size_t>(gate));
  for_each_token(gate_up, [&](int64_t token) {
    loop(width, gates[token], gates[token] + width, results[token]);
    loops::rescale(width, *factors[token], results[token]);
  });
  return result;
}

Tensor CpuKernels::weighted_glu_backward(const Tensor& grad, const Tensor& gate_up, Gate gate,
                                         const Tensor& weights) const {
  const Profiled profiled(__func__);
  if (!is_float(gate_up)) return ReferenceKernels::weighted_glu_backward(grad, gate_up, gate, weights);
  Tensor result = weights.new_empty(weights.sizes());
  const Rows grads(grad), gates(gate_up), factors(weights), results(result);
  const int64_t width = grad.size(1);
  const auto loop = kGluBackwards.at(static_cast<size_t>(gate));
  for_each_token(gate_up, [&](int64_t token) {
    float *row = grads[token], *given = simd::scratch(width);
    std::copy_n(row, width, given);
    loops::rescale(width, *factors[token], row);
    loop(width, row, gates[token], gates[token] + width);
    *results[token] = loops::dot(width, given, row);
    loops::rescale(width, *factors[token], row);
  });
  return result;
}

Tensor CpuKernels::dropout(const Tensor& input, const Dropout& dropout, const Tensor& sum) const {
  const Profiled profiled(__func__);
  const at::ScalarType type = input.scalar_type();
  if (type != at::kFloat && type != at::kBFloat16) return ReferenceKernels::dropout(input, dropout, sum);
  const bool fused_sum = sum.defined() && type == at::kFloat;
  const Tensor keys = dropout.token_keys.contiguous(), result = fused_sum ? sum : input.new_empty(input.sizes());
  const int64_t width = input.size(1), *token_keys = keys.data_ptr<int64_t>();
  const auto apply = [&]<class Value>(const Value* values, Value* out,
                                      void (*loop)(int64_t, const Value*, loops::DropoutRow, Value*)) {
    const int64_t stride = input.stride(0), out_stride = result.stride(0);
    for_each_token(input, [&](int64_t token) {
      const loops::DropoutRow row{dropout_row_key(token_keys[token], dropout.key),
                                  static_cast<uint32_t>(dropout.first_column), dropout_threshold(dropout.probability)};
      loop(width, values + token * stride, row, out + token * out_stride);
    });
  };
  if (type == at::kFloat) {
    apply(input.data_ptr<float>(), result.data_ptr<float>(), fused_sum ? loops::add_kept : loops::copy_kept);
  } else {
    apply(static_cast<uint16_t*>(input.data_ptr()), static_cast<uint16_t*>(result.data_ptr()), loops::copy_kept_halves);
  }
  return sum.defined() && !fused_sum ? sum.add_(result) : result;
}

Tensor CpuKernels::logit_summary(const Tensor& logits, const Tensor& targets, int64_t first_token, double cap) const {
  const Profiled profiled(__func__);
  if (!is_float(logits)) return ReferenceKernels::logit_summary(logits, targets, first_token, cap);
  Tensor summary = logits.new_empty({logits.size(0), kLogitSummaryColumns});
  const Rows rows(logits), summaries(summary);
  const int64_t width = logits.size(1), *wanted = targets.data_ptr<int64_t>();
  for_each_token(logits, [&](int64_t token) {
    const float* row = capped(width, rows[token], cap);
    float* out = summaries[token];
    const int64_t best = loops::index_of_largest(width, rows[token]), target = wanted[token] - first_token;
    out[kLogSumExp] = static_cast<float>(row[best] + std::log(loops::sum_of_exp(width, row, row[best])));
    out[kTargetLogit] = target >= 0 && target < width ? row[target] : 0;
    out[kBestLogit] = rows[token][best];
    out[kBestToken] = static_cast<float>(best + first_token);
  });
  return summary;
}

Tensor CpuKernels::cross_entropy(const Tensor& logits, const Tensor& summary, const Tensor& targets,
                                 int64_t first_token, double cap, const Tensor& weights, bool dft) const {
  const Profiled profiled(__func__);
  if (!is_float(logits))
    return ReferenceKernels::cross_entropy(logits, summary, targets, first_token, cap, weights, dft);
  Tensor result = weights.new_empty(weights.sizes());
  const Rows rows(logits), summaries(summary), given(weights), results(result);
  const int64_t width = logits.size(1), *wanted = targets.data_ptr<int64_t>();
  for_each_token(logits, [&](int64_t token) {
    const float lse = summaries[token][kLogSumExp], loss = lse - summaries[token][kTargetLogit];
    const float weight = *given[token] * (dft ? std::exp(-loss) : 1);
    const float* seen = capped(width, rows[token], cap);
    loops::scaled_exp(width, seen, lse, weight, rows[token]);
    if (const int64_t target = wanted[token] - first_token; target >= 0 && target < width)
      rows[token][target] -= weight;
    if (cap != 0) loops::soft_cap_backward(width, seen, static_cast<float>(cap), rows[token]);
    *results[token] = weight * loss;
  });
  return result;
}

// Each row of the table belongs to one thread, which adds to it in the tokens' order.
void CpuKernels::embedding_backward(const Tensor& grad, const Tensor& rows, const Tensor& grad_table) const {
  const Profiled profiled(__func__);
  if (!is_float(grad)) return ReferenceKernels::embedding_backward(grad, rows, grad_table);
  const Rows grads(grad), table(grad_table);
  const int64_t tokens = grad.size(0), width = grad.size(1), height = grad_table.size(0);
  const int64_t workers = threads::worthwhile(static_cast<double>(grad.numel())), *wanted = rows.data_ptr<int64_t>();
  threads::run(workers, [&](int64_t worker) {
    for (int64_t token = 0; token < tokens; ++token) {
      const int64_t row = wanted[token];
      if (row >= 0 && row < height && row % workers == worker) loops::add(width, table[row], grads[token], table[row]);
    }
  });
}

void CpuKernels::add_squares(const Tensor& values, const Tensor& total) const {
  const Profiled profiled(__func__);
  if (!is_float(values)) return ReferenceKernels::add_squares(values, total);
  const int64_t count = values.numel();
  const float* data = values.data_ptr<float>();
  std::vector<double> sums(divide_up(count, kBlockValues));
  loops::in_parallel(std::ssize(sums), kBlockValues, [&](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; ++block) {
      const int64_t first = block * kBlockValues;
      sums[block] = loops::sum_of_squares(std::min(kBlockValues, count - first), data + first);
    }
  });
  *total.data_ptr<double>() += std::accumulate(sums.begin(), sums.end(), 0.0);
}

void CpuKernels::adamw(const AdamState& state, const AdamStep& step) const {
  const Profiled profiled(__func__);
  if (!is_float(state.master)) return ReferenceKernels::adamw(state, step);
  const Rows gradient(state.gradient), master(state.master), first(state.first_moment), second(state.second_moment);
  const auto update = [&](int64_t offset, int64_t count, double decay) {
    const loops::AdamFactors factors{static_cast<float>(step.gradient_scale),
                                     static_cast<float>(1 - step.beta1),
                                     static_cast<float>(step.beta2),
                                     static_cast<float>(1 - step.beta2),
                                     static_cast<float>(1 / std::sqrt(1 - std::pow(step.beta2, step.update))),
                                     static_cast<float>(step.epsilon),
                                     static_cast<float>(step.learning_rate / (1 - std::pow(step.beta1, step.update))),
                                     static_cast<float>(1 - step.learning_rate * decay)};
    loops::in_parallel(count, 1, [&](int64_t begin, int64_t end) {
      const int64_t at = offset + begin;
      loops::adamw(end - begin, gradient[at], factors, master[at], first[at], second[at]);
    });
  };
  update(0, state.decayed, step.weight_decay);
  update(state.decayed, state.master.numel() - state.decayed, 0);
  if (state.working.defined()) state.working.copy_(state.master);
}

}  // namespace longhaul::kernels
