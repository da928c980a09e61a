// What gated DeltaNet does to each token before and after the delta rule.
#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/silu.h>

#include <cmath>

#include "longhaul/kernels/delta_net.hpp"
#include "longhaul/kernels/reference.hpp"

#include "kernels/widen.hpp"

namespace longhaul::kernels {
namespace {

Tensor silu_slope(const Tensor& x) {
  const Tensor share = x.sigmoid();
  return share * (1 + x * (1 - share));
}

// The tokens, wide, with W-1 rows of history before each span.
class Padded {
 public:
  Padded(const Tensor& qkv, const Convolution& convolution, const DeltaSpans& spans)
      : taps_(convolution.taps), past_(taps_.size(0) - 1) {
    const auto count = [&](int64_t end) { return at::arange(end, spans.span_of.options()); };
    oldest_ = count(spans.tokens()) + spans.span_of * past_;
    rows_ = taps_.new_zeros({spans.tokens() + spans.count() * past_, qkv.size(1)});
    rows_.index_copy_(0, oldest_ + past_, widen(qkv));
    if (!convolution.history.defined()) return;
    const int64_t continued = convolution.history.size(0);
    const Tensor firsts = spans.device_offsets.narrow(0, 0, continued) + count(continued) * past_;
    history_ = (firsts.unsqueeze(1) + count(past_)).flatten();
    rows_.index_copy_(0, history_, widen(convolution.history).flatten(0, 1));
  }

  Tensor convolved() const {
    Tensor sum = seen_by(0) * taps_[0];
    for (int64_t tap = 1; tap <= past_; ++tap) sum.add_(seen_by(tap) * taps_[tap]);
    return sum;
  }

  void backward(const Tensor& grad, const Tensor& grad_qkv, const Tensor& grad_history, const Tensor& grad_taps) const {
    const Tensor grad_rows = rows_.new_zeros(rows_.sizes());
    for (int64_t tap = 0; tap <= past_; ++tap) {
      grad_rows.index_add_(0, oldest_ + tap, grad * taps_[tap]);
      if (grad_taps.defined()) grad_taps[tap].add_((grad * seen_by(tap)).sum(0));
    }
    grad_qkv.copy_(grad_rows.index_select(0, oldest_ + past_));
    if (grad_history.defined()) grad_history.flatten(0, 1).copy_(grad_rows.index_select(0, history_));
  }

 private:
  Tensor seen_by(int64_t tap) const { return rows_.index_select(0, oldest_ + tap); }

  Tensor taps_;
  int64_t past_;
  Tensor rows_;
  Tensor oldest_, history_;  // among the rows: the first that each token sees, and the given history
};

Tensor queries_and_keys(const Tensor& qkv, const DeltaHeads& heads) {
  return qkv.narrow(1, 0, 2 * heads.key_channels()).unflatten(1, {2 * heads.key_heads, heads.key_size});
}

Tensor inverse_lengths(const Tensor& vectors) { return (vectors.square().sum(2, true) + kUnitLengthEpsilon).rsqrt(); }

void scale_queries(const Tensor& qkv, const DeltaHeads& heads) {
  qkv.narrow(1, 0, heads.key_channels()).div_(std::sqrt(heads.key_size));
}

Tensor by_heads(const Tensor& channels, const Tensor& weight) { return widen(channels).reshape({-1, weight.size(0)}); }

}  // namespace

Tensor ReferenceKernels::convolve(const Tensor& qkv, const Convolution& convolution, const DeltaHeads& heads,
                                  const DeltaSpans& spans) const {
  const Tensor active = at::silu(Padded(qkv, convolution, spans).convolved()), normed = queries_and_keys(active, heads);
  normed.mul_(inverse_lengths(normed));
  scale_queries(active, heads);
  return active.to(qkv.scalar_type());
}

void ReferenceKernels::convolve_backward(const Tensor& grad, const Tensor& qkv, const Convolution& convolution,
                                         const DeltaHeads& heads, const DeltaSpans& spans,
                                         const Tensor& grad_taps) const {
  const Padded padded(qkv, convolution, spans);
  const Tensor convolved = padded.convolved(), vectors = queries_and_keys(at::silu(convolved), heads);
  const Tensor scale = inverse_lengths(vectors), unit = vectors * scale;
  const Tensor grad_active = widen(grad), grad_vectors = queries_and_keys(grad_active, heads);
  scale_queries(grad_active, heads);
  grad_vectors.sub_(unit * (grad_vectors * unit).sum(2, true)).mul_(scale);
  padded.backward(grad_active * silu_slope(convolved), qkv, convolution.history, grad_taps);
}

Tensor ReferenceKernels::gated_norm(const Tensor& values, const Tensor& gate, const Tensor& weight,
                                    const NormOptions& options) const {
  const Tensor normed = ReferenceKernels::add_rms_norm(by_heads(values, weight), {}, weight, options).normed;
  return (normed.view(values.sizes()) * at::silu(widen(gate))).to(values.scalar_type());
}

void ReferenceKernels::gated_norm_backward(const Tensor& grad, const Tensor& values, const Tensor& gate,
                                           const Tensor& weight, const NormOptions& options,
                                           const Tensor& grad_weight) const {
  const Tensor heads = by_heads(values, weight), grads = by_heads(grad, weight), gates = by_heads(gate, weight);
  const Tensor grad_gate =
      grads * ReferenceKernels::add_rms_norm(heads, {}, weight, options).normed * silu_slope(gates);
  grad.copy_(ReferenceKernels::rms_norm_backward(grads * at::silu(gates), {}, heads, weight, options, grad_weight)
                 .view(grad.sizes()));
  gate.copy_(grad_gate.view(gate.sizes()));
}

}  // namespace longhaul::kernels
