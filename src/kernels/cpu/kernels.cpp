#include "kernels/cpu/kernels.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "longhaul/base/arithmetic.hpp"

#include "kernels/cpu/loops.hpp"
#include "kernels/cpu/profiled.hpp"
#include "kernels/dropout_mask.hpp"

namespace longhaul::kernels {
namespace {

// Sums over tokens go by fixed blocks, so that they do not depend on the number of threads.
constexpr int64_t kBlockTokens = 32, kBlockValues = 16384;

bool is_float(const Tensor& tensor) { return tensor.scalar_type() == at::kFloat; }

// A float32 tensor by its first dimension. Empty where the tensor is undefined.
class Rows {
 public:
  explicit Rows(const Tensor& tensor)
      : data_(tensor.defined() ? tensor.data_ptr<float>() : nullptr),
        stride_(tensor.defined() ? tensor.stride(0) : 0) {}
  float* operator[](int64_t row) const { return data_ + row * stride_; }
  explicit operator bool() const { return data_ != nullptr; }

 private:
  float* data_;
  int64_t stride_;
};

void for_each_token(const Tensor& rows, const std::function<void(int64_t token)>& body) {
  loops::in_parallel(rows.size(0), rows.size(1), [&](int64_t begin, int64_t end) {
    for (int64_t token = begin; token < end; ++token) body(token);
  });
}

// Like for_each_token, for bodies that also add to `width` sums, which it returns. Unless `wanted`, they get null.
Tensor sum_over_tokens(const Tensor& rows, int64_t width, bool wanted,
                       const std::function<void(int64_t token, float* sums)>& body) {
  if (!wanted) {
    for_each_token(rows, [&](int64_t token) { body(token, nullptr); });
    return {};
  }
  const int64_t tokens = rows.size(0);
  const Tensor partial = rows.new_zeros({divide_up(tokens, kBlockTokens), width});
  const Rows sums(partial);
  loops::in_parallel(partial.size(0), kBlockTokens * rows.size(1), [&](int64_t begin, int64_t end) {
    for (int64_t token = begin * kBlockTokens; token < std::min(tokens, end * kBlockTokens); ++token) {
      body(token, sums[token / kBlockTokens]);
    }
  });
  return partial.sum(0);
}

}  // namespace

Normed CpuKernels::add_rms_norm(const Tensor& input, const Tensor& branch, const Tensor& weight, double epsilon) const {
  const Profiled profiled(__func__);
  if (!is_float(input)) return ReferenceKernels::add_rms_norm(input, branch, weight, epsilon);
  Normed result{branch.defined() ? input.new_empty(input.sizes()) : input, input.new_empty(input.sizes())};
  const Rows inputs(input), branches(branch), sums(result.sum), normed(result.normed), weights(weight);
  const int64_t width = input.size(1);
  for_each_token(input, [&](int64_t token) {
    if (branches) loops::add(width, inputs[token], branches[token], sums[token]);
    loops::rms_norm(width, sums[token], weights[0], epsilon, normed[token]);
  });
  return result;
}

Tensor CpuKernels::rms_norm_backward(const Tensor& grad_normed, const Tensor& grad_residual, const Tensor& sum,
                                     const Tensor& weight, double epsilon, const Tensor& grad_weight) const {
  const Profiled profiled(__func__);
  if (!is_float(sum)) {
    return ReferenceKernels::rms_norm_backward(grad_normed, grad_residual, sum, weight, epsilon, grad_weight);
  }
  Tensor result = sum.new_empty(sum.sizes());
  const Rows grads(grad_normed), residuals(grad_residual), sums(sum), results(result), weights(weight);
  const int64_t width = sum.size(1);
  const Tensor added = sum_over_tokens(sum, width, grad_weight.defined(), [&](int64_t token, float* weight_sums) {
    loops::rms_norm_backward(width, grads[token], sums[token], weights[0], epsilon, results[token], weight_sums);
    if (residuals) loops::add(width, results[token], residuals[token], results[token]);
  });
  if (grad_weight.defined()) grad_weight.add_(added);
  return result;
}

void CpuKernels::rope(const Tensor& qkv, const Rope& rope) const {
  const Profiled profiled(__func__);
  if (!is_float(qkv)) return ReferenceKernels::rope(qkv, rope);
  const Rows rows(qkv), cos(rope.cos), sin(rope.sin), q_norm(rope.q_norm), k_norm(rope.k_norm);
  const int64_t size = 2 * rope.cos.size(1);
  for_each_token(qkv, [&](int64_t token) {
    for (int64_t head = 0; head < rope.heads + rope.kv_heads; ++head) {
      float* values = rows[token] + head * size;
      if (q_norm) loops::rms_norm(size, values, (head < rope.heads ? q_norm : k_norm)[0], rope.epsilon, values);
      loops::rotate(size / 2, values, cos[token], sin[token], 1, values);
    }
  });
}

Tensor CpuKernels::rope_backward(const Qkv& grads, const Rope& rope, const Tensor& qk_before, const Tensor& grad_q_norm,
                                 const Tensor& grad_k_norm) const {
  const Profiled profiled(__func__);
  if (!is_float(grads.q)) return ReferenceKernels::rope_backward(grads, rope, qk_before, grad_q_norm, grad_k_norm);
  const int64_t size = grads.q.size(2), turned = rope.heads + rope.kv_heads;
  Tensor result = grads.q.new_empty({grads.q.size(0), (turned + rope.kv_heads) * size});
  const Rows q(grads.q), k(grads.k), v(grads.v), results(result), cos(rope.cos), sin(rope.sin), before(qk_before);
  const Rows q_norm(rope.q_norm), k_norm(rope.k_norm);
  const bool trained = grad_q_norm.defined() || grad_k_norm.defined();
  const Tensor added = sum_over_tokens(result, 2 * size, trained, [&](int64_t token, float* norm_sums) {
    for (int64_t head = 0; head < turned; ++head) {
      const bool query = head < rope.heads;
      float* out = results[token] + head * size;
      const float* grad = query ? q[token] + head * size : k[token] + (head - rope.heads) * size;
      loops::rotate(size / 2, grad, cos[token], sin[token], -1, out);
      if (!q_norm) continue;
      loops::rms_norm_backward(size, out, before[token] + head * size, (query ? q_norm : k_norm)[0], rope.epsilon, out,
                               query || !trained ? norm_sums : norm_sums + size);
    }
    std::copy_n(v[token], rope.kv_heads * size, results[token] + turned * size);
  });
  if (grad_q_norm.defined()) grad_q_norm.add_(added.narrow(0, 0, size));
  if (grad_k_norm.defined()) grad_k_norm.add_(added.narrow(0, size, size));
  return result;
}

Tensor CpuKernels::swiglu(const Tensor& gate_up) const {
  const Profiled profiled(__func__);
  if (!is_float(gate_up)) return ReferenceKernels::swiglu(gate_up);
  const int64_t width = gate_up.size(1) / 2;
  Tensor result = gate_up.new_empty({gate_up.size(0), width});
  const Rows gates(gate_up), results(result);
  for_each_token(gate_up,
                 [&](int64_t token) { loops::swiglu(width, gates[token], gates[token] + width, results[token]); });
  return result;
}

void CpuKernels::swiglu_backward(const Tensor& grad, const Tensor& gate_up) const {
  const Profiled profiled(__func__);
  if (!is_float(gate_up)) return ReferenceKernels::swiglu_backward(grad, gate_up);
  const Rows grads(grad), gates(gate_up);
  const int64_t width = grad.size(1);
  for_each_token(
      gate_up, [&](int64_t token) { loops::swiglu_backward(width, grads[token], gates[token], gates[token] + width); });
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

Tensor CpuKernels::logit_summary(const Tensor& logits, const Tensor& targets, int64_t first_token) const {
  const Profiled profiled(__func__);
  if (!is_float(logits)) return ReferenceKernels::logit_summary(logits, targets, first_token);
  Tensor summary = logits.new_empty({logits.size(0), kLogitSummaryColumns});
  const Rows rows(logits), summaries(summary);
  const int64_t width = logits.size(1), *wanted = targets.data_ptr<int64_t>();
  for_each_token(logits, [&](int64_t token) {
    const float* row = rows[token];
    float* out = summaries[token];
    const int64_t best = loops::index_of_largest(width, row), target = wanted[token] - first_token;
    out[kLogSumExp] = static_cast<float>(row[best] + std::log(loops::sum_of_exp(width, row, row[best])));
    out[kTargetLogit] = target >= 0 && target < width ? row[target] : 0;
    out[kBestLogit] = row[best];
    out[kBestToken] = static_cast<float>(best + first_token);
  });
  return summary;
}

Tensor CpuKernels::cross_entropy(const Tensor& logits, const Tensor& summary, const Tensor& targets,
                                 int64_t first_token, const Tensor& weights, bool dft) const {
  const Profiled profiled(__func__);
  if (!is_float(logits)) return ReferenceKernels::cross_entropy(logits, summary, targets, first_token, weights, dft);
  Tensor result = weights.new_empty(weights.sizes());
  const Rows rows(logits), summaries(summary), given(weights), results(result);
  const int64_t width = logits.size(1), *wanted = targets.data_ptr<int64_t>();
  for_each_token(logits, [&](int64_t token) {
    const float lse = summaries[token][kLogSumExp], loss = lse - summaries[token][kTargetLogit];
    const float weight = *given[token] * (dft ? std::exp(-loss) : 1);
    loops::scaled_exp(width, rows[token], lse, weight);
    if (const int64_t target = wanted[token] - first_token; target >= 0 && target < width)
      rows[token][target] -= weight;
    *results[token] = weight * loss;
  });
  return result;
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
