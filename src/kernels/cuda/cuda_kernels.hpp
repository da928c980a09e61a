#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "longhaul/kernels/compare.hpp"
#include "longhaul/kernels/reference.hpp"

#include "kernels/cuda/cudnn_attention.hpp"
#include "kernels/cuda/gpu.hpp"

namespace longhaul::kernels::nvidia {

// Fused kernels for float32 and bfloat16, and three ways to attend. Other types, sizes past the limits in
// launches.hpp and tensors that are not on the GPU take the reference's operators. Includes no CUDA header: the tests
// run it on the host.
class CudaKernels : public ReferenceKernels, public WithShortcuts {
 public:
  explicit CudaKernels(Gpu gpu) : gpu_(std::move(gpu)), cudnn_(gpu_.shortest_for_cudnn, gpu_.cudnn_version) {}

  std::optional<Comparison> check_shortcuts(at::ScalarType type, const ComparedSizes& sizes) const override;
  int64_t shortcuts_taken() const override { return cudnn_.calls(); }
  void allow_shortcuts(bool allowed) const override { cudnn_.allow(allowed); }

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
  void lora_inner(const Tensor& inner, const Tensor& input, const Tensor& down, const std::vector<Dropout>& masks,
                  double scale) const override;
  void lora_input_gradient(const Tensor& grad_input, const Tensor& grad_inner, const Tensor& down,
                           const std::vector<Dropout>& masks, bool add) const override;
  void add_lora_down_gradient(const Tensor& grad_down, const Tensor& grad_inner, const Tensor& input,
                              const std::vector<Dropout>& masks) const override;
  Fp8Rows to_fp8(const Tensor& matrix, at::ScalarType type, int64_t rows) const override;
  void multiply_fp8(const Fp8Product& product) const override;
  bool multiplies_fp8() const override { return gpu_.has_fp8; }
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
  void embedding_backward(const Tensor& grad, const Tensor& rows, const Tensor& grad_table) const override;
  void multiply_groups(const Tensor& out, const Tensor& left, const Tensor& right, at::IntArrayRef rows) const override;
  void add_weight_gradient(const Tensor& grad_weight, const Tensor& grad_out, const Tensor& input) const override;
  void expand(const Packed& packed, const Tensor& out) const override;
  void add_squares(const Tensor& values, const Tensor& total) const override;
  void adamw(const AdamState& state, const AdamStep& step) const override;
  Tensor convolve(const Tensor& qkv, const Convolution& convolution, const DeltaHeads& heads,
                  const DeltaSpans& spans) const override;
  void convolve_backward(const Tensor& grad, const Tensor& qkv, const Convolution& convolution, const DeltaHeads& heads,
                         const DeltaSpans& spans, const Tensor& grad_taps) const override;
  Tensor gated_norm(const Tensor& values, const Tensor& gate, const Tensor& weight,
                    const NormOptions& options) const override;
  void gated_norm_backward(const Tensor& grad, const Tensor& values, const Tensor& gate, const Tensor& weight,
                           const NormOptions& options, const Tensor& grad_weight) const override;

 private:
  bool fuses(const Tensor& tensor) const;
  bool attends_by_products(const Qkv& qkv) const;
  std::vector<AttentionCall> calls_for(const Qkv& qkv, const AttentionMask& mask) const;

  Gpu gpu_;
  mutable CudnnAttention cudnn_;
};

}  // namespace longhaul::kernels::nvidia
