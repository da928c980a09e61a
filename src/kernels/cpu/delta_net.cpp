#include "longhaul/kernels/delta_net.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "kernels/cpu/blocked.hpp"
#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/profiled.hpp"
#include "kernels/cpu/rows.hpp"

namespace longhaul::kernels {
namespace {

bool is_double(const Tensor& tensor) { return tensor.scalar_type() == at::kDouble; }

// The tensor itself if it is float32 or undefined, and a copy of a bfloat16 one.
Tensor floats(const Tensor& tensor) { return tensor.defined() ? tensor.to(at::kFloat) : tensor; }

void write_back(const Tensor& changed, const Tensor& tensor) {
  if (tensor.defined() && !changed.is_same(tensor)) tensor.copy_(changed);
}

// A Convolution at work on one token.
class TokenSteps {
 public:
  TokenSteps(const Tensor& qkv, const Tensor& history, const Tensor& taps, const DeltaHeads& heads,
             const DeltaSpans& spans)
      : heads_(heads),
        offsets_(spans.offsets),
        span_of_(spans.span_of.data_ptr<int64_t>()),
        channels_(heads.channels()),
        past_(taps.size(0) - 1),
        continued_(history.defined() ? history.size(0) : 0),
        tokens_(qkv),
        history_(history),
        taps_(taps),
        // To divide by a length is to divide by the root mean square and by the root of the size.
        query_gain_(heads.key_size, 1 / static_cast<float>(heads.key_size)),
        key_gain_(heads.key_size, static_cast<float>(1 / std::sqrt(heads.key_size))),
        epsilon_(static_cast<float>(kUnitLengthEpsilon / static_cast<double>(heads.key_size))) {}

  void forward(int64_t token, float* out) const {
    convolve(token, out);
    loops::silu(channels_, out, out);
    for_each_normed_head(
        [&](int64_t at, const float* gain) { loops::rms_norm(heads_.key_size, out + at, gain, epsilon_, out + at); });
  }

  // From the gradient of the result to that of the convolution's sum. `tap_sums` [W,C], if not null, is added to.
  void backward_to_sum(int64_t token, float* grad, float* tap_sums) const {
    float *sum = simd::scratch(channels_ + heads_.key_size), *active = sum + channels_;
    convolve(token, sum);
    for_each_normed_head([&](int64_t at, const float* gain) {
      loops::silu(heads_.key_size, sum + at, active);
      loops::rms_norm_backward(heads_.key_size, grad + at, active, gain, epsilon_, grad + at, nullptr);
    });
    loops::silu_backward(channels_, sum, grad);
    if (tap_sums == nullptr) return;
    for_each_seen(token, [&](int64_t tap, const float* seen) {
      loops::add_product(channels_, grad, seen, tap_sums + tap * channels_);
    });
  }

  // Each of these two overwrites inputs with their gradient, given those of the sums.
  void backward_to_token(int64_t token, const Rows& grads) const { gather(span_of_[token], token, grads); }
  void backward_to_histories(const Rows& grads) const {
    for (int64_t span = 0; span < continued_; ++span) {
      for (int64_t token = offsets_[span] - past_; token < offsets_[span]; ++token) gather(span, token, grads);
    }
  }

 private:
  // As `span` sees it: before its start lies its history, or null.
  float* input(int64_t span, int64_t token) const {
    if (token >= offsets_[span]) return tokens_[token];
    return span < continued_ ? history_[span] + (token - offsets_[span] + past_) * channels_ : nullptr;
  }

  template <class Visit>
  void for_each_seen(int64_t token, Visit visit) const {
    for (int64_t tap = 0; tap <= past_; ++tap) {
      if (const float* seen = input(span_of_[token], token - past_ + tap)) visit(tap, seen);
    }
  }

  template <class Visit>
  void for_each_normed_head(Visit visit) const {
    for (int64_t head = 0; head < 2 * heads_.key_heads; ++head) {
      visit(head * heads_.key_size, (head < heads_.key_heads ? query_gain_ : key_gain_).data());
    }
  }

  // Every published model has four taps. Away from a span's ends they take one pass.
  bool fits_four_taps(int64_t span, int64_t first) const {
    return past_ == 3 && first >= offsets_[span] && first + past_ < offsets_[span + 1];
  }
  static loops::FourRows four_of(const Rows& rows, int64_t first, int64_t step) {
    return {rows[first], rows[first + step], rows[first + 2 * step], rows[first + 3 * step]};
  }

  void convolve(int64_t token, float* sum) const {
    if (fits_four_taps(span_of_[token], token - past_)) {
      return loops::sum_four_products(channels_, four_of(taps_, 0, 1), four_of(tokens_, token - past_, 1), sum);
    }
    std::memset(sum, 0, channels_ * sizeof(float));
    for_each_seen(token, [&](int64_t tap, const float* seen) { loops::add_product(channels_, taps_[tap], seen, sum); });
  }

  void gather(int64_t span, int64_t token, const Rows& grads) const {
    float* sum = input(span, token);
    if (fits_four_taps(span, token)) {
      return loops::sum_four_products(channels_, four_of(taps_, past_, -1), four_of(grads, token, 1), sum);
    }
    std::memset(sum, 0, channels_ * sizeof(float));
    const int64_t end = std::min(token + past_ + 1, offsets_[span + 1]);
    for (int64_t reader = std::max(token, offsets_[span]); reader < end; ++reader) {
      loops::add_product(channels_, taps_[past_ + token - reader], grads[reader], sum);
    }
  }

  const DeltaHeads& heads_;
  const std::vector<int64_t>& offsets_;
  const int64_t* span_of_;
  int64_t channels_, past_, continued_;
  Rows tokens_, history_, taps_;
  std::vector<float> query_gain_, key_gain_;
  float epsilon_;
};

blocked::DeltaStates states_of(const Tensor& states) {
  if (!states.defined()) return {};
  return {.data = states.data_ptr<float>(), .spans = states.size(0)};
}

// `out` may be undefined.
simd::DeltaRule call_of(const Tensor& qkv, const Tensor& gates, const DeltaHeads& heads, const Tensor& out) {
  const auto from = [](const Tensor& rows, int64_t column) {
    return rows.defined() ? simd::Heads{rows.data_ptr<float>() + column, rows.stride(0)} : simd::Heads{};
  };
  return {.group = heads.group(),
          .key_size = heads.key_size,
          .value_size = heads.value_size,
          .state_columns = heads.value_size,
          .q = from(qkv, 0),
          .k = from(qkv, heads.key_channels()),
          .v = from(qkv, 2 * heads.key_channels()),
          .log_decay = from(gates, kLogDecay),
          .beta = from(gates, kBeta),
          .gate_step = kDeltaGates,
          .out = from(out, 0)};
}

}  // namespace

Tensor CpuKernels::convolve(const Tensor& qkv, const Convolution& convolution, const DeltaHeads& heads,
                            const DeltaSpans& spans) const {
  const Profiled profiled(__func__);
  if (is_double(qkv)) return ReferenceKernels::convolve(qkv, convolution, heads, spans);
  const Tensor inputs = floats(qkv), history = floats(convolution.history), result = inputs.new_empty(inputs.sizes());
  const TokenSteps steps(inputs, history, convolution.taps, heads, spans);
  const Rows results(result);
  for_each_token(inputs, [&](int64_t token) { steps.forward(token, results[token]); });
  return result.to(qkv.scalar_type());
}

void CpuKernels::convolve_backward(const Tensor& grad, const Tensor& qkv, const Convolution& convolution,
                                   const DeltaHeads& heads, const DeltaSpans& spans, const Tensor& grad_taps) const {
  const Profiled profiled(__func__);
  if (is_double(qkv)) return ReferenceKernels::convolve_backward(grad, qkv, convolution, heads, spans, grad_taps);
  const Tensor inputs = floats(qkv), history = floats(convolution.history), wide_grad = floats(grad);
  const TokenSteps steps(inputs, history, convolution.taps, heads, spans);
  const Rows grads(wide_grad);
  const Tensor added =
      sum_over_tokens(inputs, convolution.taps.numel(), grad_taps.defined(),
                      [&](int64_t token, float* sums) { steps.backward_to_sum(token, grads[token], sums); });
  if (grad_taps.defined()) grad_taps.add_(added.view(grad_taps.sizes()));
  for_each_token(inputs, [&](int64_t token) { steps.backward_to_token(token, grads); });
  steps.backward_to_histories(grads);
  write_back(inputs, qkv);
  write_back(history, convolution.history);
}

Tensor CpuKernels::delta_rule(const DeltaTokens& tokens, const DeltaHeads& heads, const DeltaSpans& spans,
                              const Tensor& states) const {
  const Profiled profiled(__func__);
  if (is_double(tokens.qkv)) return ReferenceKernels::delta_rule(tokens, heads, spans, states);
  const Tensor qkv = floats(tokens.qkv), out = qkv.new_empty({spans.tokens(), heads.value_channels()});
  blocked::run_delta_rule(routines_.delta_rule, call_of(qkv, tokens.gates, heads, out),
                          {.offsets = spans.offsets, .key_heads = heads.key_heads, .states = states_of(states)});
  return out.to(tokens.qkv.scalar_type());
}

void CpuKernels::advance_states(const DeltaTokens& tokens, const DeltaHeads& heads, const DeltaSpans& spans,
                                const Tensor& states) const {
  const Profiled profiled(__func__);
  if (is_double(tokens.qkv)) return ReferenceKernels::advance_states(tokens, heads, spans, states);
  const Tensor qkv = floats(tokens.qkv);
  simd::DeltaRule call = call_of(qkv, tokens.gates, heads, {});
  call.state_columns = states.size(3);
  blocked::run_delta_rule(routines_.delta_rule, call,
                          {.offsets = spans.offsets, .key_heads = heads.key_heads, .states = states_of(states)});
}

Tensor CpuKernels::state_gradients(const Tensor& grad_out, const DeltaTokens& tokens, const DeltaHeads& heads,
                                   const DeltaSpans& spans) const {
  const Profiled profiled(__func__);
  if (is_double(tokens.qkv)) return ReferenceKernels::state_gradients(grad_out, tokens, heads, spans);
  const Tensor qkv = floats(tokens.qkv), grad = floats(grad_out);
  Tensor grads = qkv.new_empty({spans.count(), heads.value_heads, heads.key_size, heads.value_size});
  blocked::run_delta_rule(routines_.delta_rule_backward, call_of(qkv, tokens.gates, heads, grad),
                          {.offsets = spans.offsets, .key_heads = heads.key_heads, .grad_states = states_of(grads)});
  return grads;
}

void CpuKernels::delta_rule_backward(const Tensor& grad_out, const DeltaTokens& tokens, const DeltaHeads& heads,
                                     const DeltaSpans& spans, const Tensor& states, const Tensor& grad_ends) const {
  const Profiled profiled(__func__);
  if (is_double(tokens.qkv)) {
    return ReferenceKernels::delta_rule_backward(grad_out, tokens, heads, spans, states, grad_ends);
  }
  const Tensor qkv = floats(tokens.qkv), grad = floats(grad_out);
  std::vector<Tensor> trails;
  blocked::run_delta_rule(
      routines_.delta_rule_backward, call_of(qkv, tokens.gates, heads, grad),
      {.offsets = spans.offsets,
       .key_heads = heads.key_heads,
       .states = states_of(states),
       .grad_ends = states_of(grad_ends),
       .allocate = [&](int64_t values) { return trails.emplace_back(qkv.new_empty({values})).data_ptr<float>(); }});
  write_back(qkv, tokens.qkv);
}

// One product at a time: a batched one might round by the size of the batch.
void CpuKernels::add_products(const Tensor& out, const Tensor& left, const Tensor& right) const {
  for (int64_t index = 0; index < out.size(0); ++index) multiply(out[index], left[index], right[index], 1, true);
}

Tensor CpuKernels::gated_norm(const Tensor& values, const Tensor& gate, const Tensor& weight,
                              const NormOptions& options) const {
  const Profiled profiled(__func__);
  if (is_double(values)) return ReferenceKernels::gated_norm(values, gate, weight, options);
  const Tensor wide_values = floats(values), wide_gate = floats(gate), gain = gain_of(floats(weight), options);
  const Tensor result = wide_values.new_empty(values.sizes());
  const Rows inputs(wide_values), gates(wide_gate), gains(gain), results(result);
  const int64_t width = values.size(1), size = weight.size(0);
  for_each_token(values, [&](int64_t token) {
    for (int64_t at = 0; at < width; at += size) {
      loops::rms_norm(size, inputs[token] + at, gains[0], options.epsilon, results[token] + at);
    }
    loops::swiglu(width, gates[token], results[token], results[token]);
  });
  return result.to(values.scalar_type());
}

void CpuKernels::gated_norm_backward(const Tensor& grad, const Tensor& values, const Tensor& gate, const Tensor& weight,
                                     const NormOptions& options, const Tensor& grad_weight) const {
  const Profiled profiled(__func__);
  if (is_double(values)) return ReferenceKernels::gated_norm_backward(grad, values, gate, weight, options, grad_weight);
  const Tensor wide_grad = floats(grad), wide_values = floats(values), wide_gate = floats(gate);
  const Tensor gain = gain_of(floats(weight), options);
  const Rows grads(wide_grad), inputs(wide_values), gates(wide_gate), gains(gain);
  const int64_t width = values.size(1), size = weight.size(0);
  const Tensor added = sum_over_tokens(wide_values, size, grad_weight.defined(), [&](int64_t token, float* sums) {
    float* normed = simd::scratch(size);
    for (int64_t at = 0; at < width; at += size) {
      loops::rms_norm(size, inputs[token] + at, gains[0], options.epsilon, normed);
      loops::swiglu_backward(size, grads[token] + at, gates[token] + at, normed);  // which becomes its gradient
      loops::rms_norm_backward(size, normed, inputs[token] + at, gains[0], options.epsilon, grads[token] + at, sums);
    }
  });
  if (grad_weight.defined()) grad_weight.add_(added);
  write_back(wide_grad, grad);
  write_back(wide_gate, gate);
}

}  // namespace longhaul::kernels
