// Gated DeltaNet's fused passes. The delta rule between them is the reference's batched products.
#include "longhaul/kernels/delta_net.hpp"

#include "kernels/cuda/call.hpp"
#include "kernels/cuda/cuda_kernels.hpp"
#include "kernels/cuda/launches.hpp"

namespace longhaul::kernels::nvidia {
namespace {

Convolve convolving(const Call& call, const Tensor& qkv, const Convolution& convolution, const DeltaHeads& heads,
                    const DeltaSpans& spans, const Tensor& result) {
  const int64_t tokens = spans.tokens(), channels = heads.channels(), taps = convolution.taps.size(0);
  const int64_t continued = convolution.history.defined() ? convolution.history.size(0) : 0;
  return {.element = call.element(),
          .tokens = tokens,
          .continued = continued,
          .key_heads = static_cast<int>(heads.key_heads),
          .value_heads = static_cast<int>(heads.value_heads),
          .key_size = static_cast<int>(heads.key_size),
          .value_size = static_cast<int>(heads.value_size),
          .channels = static_cast<int>(channels),
          .taps = static_cast<int>(taps),
          .epsilon = static_cast<float>(kUnitLengthEpsilon),
          .span_of = call.typed<int64_t>(spans.span_of, tokens),
          .offsets = call.typed<int64_t>(spans.device_offsets, spans.count() + 1),
          .weights = call.typed<float>(convolution.taps, taps * channels),
          .qkv = call.heads(qkv, {tokens, channels}),
          .history = call.values(convolution.history, continued * (taps - 1) * channels),
          .result = call.values(result, tokens * channels)};
}

GatedNorm gating(const Call& call, const Tensor& values, const Tensor& gate, const Tensor& weight,
                 const NormOptions& options, const Tensor& result) {
  const int64_t size = weight.size(0);
  return {.element = call.element(),
          .tokens = values.size(0),
          .heads = static_cast<int>(values.size(1) / size),
          .size = static_cast<int>(size),
          .epsilon = static_cast<float>(options.epsilon),
          .weight_offset = static_cast<float>(options.weight_offset),
          .values = call.values(values, values.numel()),
          .weight = call.values(weight, size),
          .gate = call.heads(gate, values.sizes()),
          .result = call.values(result, values.numel())};
}

}  // namespace

Tensor CudaKernels::convolve(const Tensor& qkv, const Convolution& convolution, const DeltaHeads& heads,
                             const DeltaSpans& spans) const {
  if (!fuses(qkv)) return ReferenceKernels::convolve(qkv, convolution, heads, spans);
  const Call call(gpu_, "convolve", qkv);
  Tensor result = call.empty(qkv.sizes());
  call.run(convolving(call, qkv, convolution, heads, spans, result));
  return result;
}

void CudaKernels::convolve_backward(const Tensor& grad, const Tensor& qkv, const Convolution& convolution,
                                    const DeltaHeads& heads, const DeltaSpans& spans, const Tensor& grad_taps) const {
  if (!fuses(qkv)) return ReferenceKernels::convolve_backward(grad, qkv, convolution, heads, spans, grad_taps);
  const Call call(gpu_, "convolve_backward", qkv);
  Convolve job = convolving(call, qkv, convolution, heads, spans, grad);
  job.backward = true;
  job.grad_weights = call.typed<float>(grad_taps, convolution.taps.numel());
  call.run(job);
}

Tensor CudaKernels::gated_norm(const Tensor& values, const Tensor& gate, const Tensor& weight,
                               const NormOptions& options) const {
  if (!fuses(values)) return ReferenceKernels::gated_norm(values, gate, weight, options);
  const Call call(gpu_, "gated_norm", values);
  Tensor result = call.empty(values.sizes());
  call.run(gating(call, values, gate, weight, options, result));
  return result;
}

void CudaKernels::gated_norm_backward(const Tensor& grad, const Tensor& values, const Tensor& gate,
                                      const Tensor& weight, const NormOptions& options,
                                      const Tensor& grad_weight) const {
  if (!fuses(values)) return ReferenceKernels::gated_norm_backward(grad, values, gate, weight, options, grad_weight);
  const Call call(gpu_, "gated_norm_backward", values);
  GatedNorm job = gating(call, values, gate, weight, options, grad);
  job.backward = true;
  job.grad_weight = call.typed<float>(grad_weight, weight.size(0));
  call.run(job);
}

}  // namespace longhaul::kernels::nvidia
