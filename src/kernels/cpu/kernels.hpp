#pragma once

#include "longhaul/kernels/reference.hpp"

#include "kernels/cpu/simd/routines.hpp"

namespace longhaul::kernels {

// Flash attention for every type, and fused loops for float32. Other types take the reference, except that gated
// DeltaNet widens bfloat16.
class CpuKernels final : public ReferenceKernels {
 public:
  // Who multiplies float32 matrices. The CPU decides, and never a timing, so that runs repeat.
  enum class Products { library, own_unless_thin, own };
  static Products best_products();

  explicit CpuKernels(const simd::Routines& routines = *simd::usable_routines().front(),
                      Products products = best_products())
      : routines_(routines), products_(products) {}

  Normed add_rms_norm(const Tensor& input, const Tensor& branch, const Tensor& weight,
                      const NormOptions& options) const override;
  Tensor rms_norm_backward(const Tensor& grad_normed, const Tensor& grad_residual, const Tensor& sum,
                           const Tensor& weight, const NormOptions& options, const Tensor& grad_weight) const override;
  void rope(const Tensor& qkv, const Rope& rope) const override;
  Tensor rope_backward(const Qkv& grads, const Rope& rope, const Tensor& before, const Tensor& grad_q_norm,
                       const Tensor& grad_k_norm) const override;
  Tensor glu(const Tensor& gate_up, Gate gate) const override;
  void glu_backward(const Tensor& grad, const Tensor& gate_up, Gate gate) const override;
  Tensor weighted_glu(const Tensor& gate_up, Gate gate, const Tensor& weights) const override;
  Tensor weighted_glu_backward(const Tensor& grad, const Tensor& gate_up, Gate gate,
                               const Tensor& weights) const override;
  Tensor dropout(const Tensor& input, const Dropout& dropout, const Tensor& sum) const override;
  Attended attention(const Qkv& qkv, const AttentionMask& mask) const override;
  Qkv attention_backward(const Tensor& grad_out, const Qkv& qkv, const Attended& result,
                         const AttentionMask& mask) const override;
  Tensor logit_summary(const Tensor& logits, const Tensor& targets, int64_t first_token, double cap) const override;
  Tensor cross_entropy(const Tensor& logits, const Tensor& summary, const Tensor& targets, int64_t first_token,
                       double cap, const Tensor& weights, bool dft) const override;
  Tensor divergence_norms(const Divergence& divergence) const override;
  Tensor divergence_sums(const Divergence& divergence, const Tensor& norms) const override;
  void divergence_gradient(const Divergence& divergence, const Tensor& norms, const Tensor& sums, const Tensor& weights,
                           const Tensor& out) const override;
  Tensor best_columns(const Tensor& logits, int64_t count) const override;
  void embedding_backward(const Tensor& grad, const Tensor& rows, const Tensor& grad_table) const override;
  void multiply(const Tensor& out, const Tensor& left, const Tensor& right, double scale, bool add) const override;
  void add_weight_gradient(const Tensor& grad_weight, const Tensor& grad_out, const Tensor& input) const override;
  void expand(const Packed& packed, const Tensor& out) const override;
  void add_squares(const Tensor& values, const Tensor& total) const override;
  void adamw(const AdamState& state, const AdamStep& step) const override;
  Normed add_layer_norm(const Tensor& input, const Tensor& branch, const Tensor& weight, const Tensor& bias,
                        double epsilon) const override;
  Tensor layer_norm_backward(const Tensor& grad_normed, const Tensor& grad_residual, const Tensor& sum,
                             const Tensor& weight, double epsilon, const Tensor& grad_weight,
                             const Tensor& grad_bias) const override;
  Tensor gelu(const Tensor& input, Gelu kind) const override;
  void gelu_backward(const Tensor& grad, const Tensor& input, Gelu kind) const override;
  void multiply_with_bias(const Tensor& out, const Tensor& left, const Tensor& right,
                          const Tensor& bias) const override;
  Tensor convolve(const Tensor& qkv, const Convolution& convolution, const DeltaHeads& heads,
                  const DeltaSpans& spans) const override;
  void convolve_backward(const Tensor& grad, const Tensor& qkv, const Convolution& convolution, const DeltaHeads& heads,
                         const DeltaSpans& spans, const Tensor& grad_taps) const override;
  Tensor delta_rule(const DeltaTokens& tokens, const DeltaHeads& heads, const DeltaSpans& spans,
                    const Tensor& states) const override;
  void advance_states(const DeltaTokens& tokens, const DeltaHeads& heads, const DeltaSpans& spans,
                      const Tensor& states) const override;
  Tensor state_gradients(const Tensor& grad_out, const DeltaTokens& tokens, const DeltaHeads& heads,
                         const DeltaSpans& spans) const override;
  void delta_rule_backward(const Tensor& grad_out, const DeltaTokens& tokens, const DeltaHeads& heads,
                           const DeltaSpans& spans, const Tensor& states, const Tensor& grad_ends) const override;
  void add_products(const Tensor& out, const Tensor& left, const Tensor& right) const override;
  Tensor gated_norm(const Tensor& values, const Tensor& gate, const Tensor& weight,
                    const NormOptions& options) const override;
  void gated_norm_backward(const Tensor& grad, const Tensor& values, const Tensor& gate, const Tensor& weight,
                           const NormOptions& options, const Tensor& grad_weight) const override;

 private:
  const simd::Routines& routines_;
  Products products_;
};

}  // namespace longhaul::kernels
