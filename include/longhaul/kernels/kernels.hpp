#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <vector>

// The mathematics of a step. T counts tokens, C channels, H query heads, K key/value heads and D a head's size.
// Tensors are contiguous and of the compute type unless a comment says otherwise. "Wide" means float32, or float64
// where that is the compute type. Gradients of weights are wide and are added to; all other outputs are overwritten.
// T may be 0. No kernel makes the host wait for the device, and all but CUDA's attention backward are deterministic.
namespace longhaul::kernels {

using at::Tensor;

inline at::ScalarType wide(at::ScalarType type) { return type == at::kDouble ? at::kDouble : at::kFloat; }

struct Normed {
  Tensor sum;     // [T,C] the input plus the branch; the input itself where there is no branch
  Tensor normed;  // [T,C]
};

struct NormOptions {
  double epsilon = 0;
  double weight_offset = 0;  // added to the weight once that is wide
};

// What is done to each head between its projection and attention: a norm, a turn, and for a query a scale.
struct Rope {
  int64_t heads = 0, kv_heads = 0;  // the second may be 0
  Tensor cos, sin;                  // [T,F] wide; channel i < F turns with channel i + F. F may be 0
  Tensor q_norm, k_norm;            // [D] RMSNorm weights; both or neither defined
  NormOptions norm;
  int64_t unturned = 0;                 // the channels after those that turn
  double query_scale = 1;               // which is how scores get another scale than attention's own
  Tensor query_scales;                  // [T] wide: a further factor for each token, if defined
  std::optional<double> value_epsilon;  // with it, value heads get an RMSNorm without a weight

  int64_t head_size() const { return 2 * cos.size(1) + unturned; }
};

enum class Gate { silu, gelu, clamped };  // see kernels/gelu.hpp and kernels/clamped_gate.hpp

enum class Gelu { tanh, exact };

// Each [T,heads,D]. Only the last stride need be 1, and only the first may differ from a contiguous tensor's.
struct Qkv {
  Tensor q, k, v;
};

// Consecutive spans of tokens, none empty.
struct Segments {
  std::vector<int32_t> offsets;  // one more than there are spans, from 0 to T
  Tensor device_offsets;         // the same, int32, on the compute device
};

// Query span i sees key span i. Where causal, the last query lines up with the last key, and there are at least as many
// keys as queries: so every query sees a key.
struct AttentionMask {
  Segments queries, keys;
  bool causal = true;
  int64_t window = 0;  // causal only: a query sees this many keys, its own included; 0 for all
};

struct Attended {
  Tensor out;  // [T,H,D]
  Tensor lse;  // [H,T] wide: the log-sum-exp of each query's scaled scores
};

// Columns of the [T,4] wide result of logit_summary.
enum LogitSummary : int64_t { kLogSumExp, kTargetLogit, kBestLogit, kBestToken, kLogitSummaryColumns };

// Which values are dropped depends on these alone (see kernels/dropout_mask.hpp), so on no layout.
struct Dropout {
  Tensor token_keys;         // [T] int64
  uint64_t key = 0;          // of the module
  int64_t first_column = 0;  // of this rank's, among all the module's inputs
  double probability = 0;
};

struct AdamStep {
  double learning_rate = 0, beta1 = 0, beta2 = 0, epsilon = 0, weight_decay = 0;
  double gradient_scale = 1;  // from clipping
  int64_t update = 1;         // counted from 1
};

// All [n], and wide but for `working`. They may start at any multiple of 8 elements.
struct AdamState {
  Tensor master, first_moment, second_moment, gradient;
  Tensor working;       // receives the new weights in the compute type; undefined where `master` serves as such
  int64_t decayed = 0;  // the first so many elements have weight decay
};

struct Convolution;
struct DeltaHeads;
struct DeltaSpans;
struct DeltaTokens;
struct Divergence;
struct Packed;
struct Fp8Product;
struct Fp8Rows;

class Kernels {
 public:
  virtual ~Kernels() = default;

  // sum = input + branch, rounded to the compute type; normed = sum / rms(sum) * weight. `branch` may be undefined.
  virtual Normed add_rms_norm(const Tensor& input, const Tensor& branch, const Tensor& weight,
                              const NormOptions& options) const = 0;

  // The gradient of `sum`, plus `grad_residual` if defined. `grad_weight` [C] may be undefined.
  virtual Tensor rms_norm_backward(const Tensor& grad_normed, const Tensor& grad_residual, const Tensor& sum,
                                   const Tensor& weight, const NormOptions& options,
                                   const Tensor& grad_weight) const = 0;

  // On qkv [T,(H+2K)*D], in place.
  virtual void rope(const Tensor& qkv, const Rope& rope) const = 0;

  // The gradient of qkv [T,(H+2K)*D] as it was before `rope`. With norms, `before` is what it held then:
  // [T,(H+K)*D], or all of it if values are normed. grad_q_norm and grad_k_norm [D] are added to if defined.
  virtual Tensor rope_backward(const Qkv& grads, const Rope& rope, const Tensor& before, const Tensor& grad_q_norm,
                               const Tensor& grad_k_norm) const = 0;

  // activation(gate) * up, from gate_up [T,2I] to [T,I].
  virtual Tensor glu(const Tensor& gate_up, Gate gate) const = 0;

  // In place, both ways: gate_up becomes its gradient, and grad [T,I] becomes glu(gate_up), which was not kept.
  virtual void glu_backward(const Tensor& grad, const Tensor& gate_up, Gate gate) const = 0;

  // The same two with each row of the result times its weight, of weights [T] wide. The second returns their gradient.
  virtual Tensor weighted_glu(const Tensor& gate_up, Gate gate, const Tensor& weights) const = 0;
  virtual Tensor weighted_glu_backward(const Tensor& grad, const Tensor& gate_up, Gate gate,
                                       const Tensor& weights) const = 0;

  // input [T,C] with the dropped values zeroed, and the rest as they are: the caller scales. It is its own adjoint.
  // Where `sum` [T,C] is defined, that is added to and returned.
  virtual Tensor dropout(const Tensor& input, const Dropout& dropout, const Tensor& sum) const = 0;

  // The A adapters of one input [T,C]. Their first matrices lie one below the other in down [A*R,C], and their inner
  // values side by side in inner [T,A*R]. `masks` has one for each, which differ only in their keys, or is empty.
  // Each adapter's inner values become scale * dropout(input) times the transpose of its matrix.
  virtual void lora_inner(const Tensor& inner, const Tensor& input, const Tensor& down,
                          const std::vector<Dropout>& masks, double scale) const = 0;

  // Its two adjoints, at a scale of 1. `grad_input` is overwritten, or with `add` added to.
  virtual void lora_input_gradient(const Tensor& grad_input, const Tensor& grad_inner, const Tensor& down,
                                   const std::vector<Dropout>& masks, bool add) const = 0;
  virtual void add_lora_down_gradient(const Tensor& grad_down, const Tensor& grad_inner, const Tensor& input,
                                      const std::vector<Dropout>& masks) const = 0;

  // See fp8.hpp. The matrix may be a slice of columns, or the transpose of one. It is padded to so many `rows`.
  virtual Fp8Rows to_fp8(const Tensor& matrix, at::ScalarType type, int64_t rows) const = 0;
  virtual void multiply_fp8(const Fp8Product& product) const = 0;
  virtual bool multiplies_fp8() const { return true; }

  // Scores are scaled by 1/sqrt(D).
  virtual Attended attention(const Qkv& qkv, const AttentionMask& mask) const = 0;

  // `result` may have been merged over more keys than these; its lse may be strided. The gradients are contiguous.
  virtual Qkv attention_backward(const Tensor& grad_out, const Qkv& qkv, const Attended& result,
                                 const AttentionMask& mask) const = 0;

  // Summarizes logits [T,V], V > 0, which are those of tokens first_token to first_token + V. `targets` is [T] int64.
  // kTargetLogit is 0 for a target outside that range, and kBestToken is the lowest of equals. Here and below,
  // the logits may have a longer first stride, and unless `cap` is 0 the loss is that of cap * tanh(logits / cap).
  // The best logit is found, and given, without the cap.
  virtual Tensor logit_summary(const Tensor& logits, const Tensor& targets, int64_t first_token, double cap) const = 0;

  // Given the summary over the whole vocabulary, turns logits in place into the gradient of sum(weights * loss), and
  // returns each token's weights * loss, [T] wide like `weights`. With `dft`, exp(-loss) joins the weight as a
  // constant.
  virtual Tensor cross_entropy(const Tensor& logits, const Tensor& summary, const Tensor& targets, int64_t first_token,
                               double cap, const Tensor& weights, bool dft) const = 0;

  // The three passes of divergence.hpp. Each is given the earlier ones' results over the whole vocabulary. The last
  // writes the gradient of sum(weights * loss), for weights [T] wide, to `out`, which is either of the logits.
  virtual Tensor divergence_norms(const Divergence& divergence) const = 0;
  virtual Tensor divergence_sums(const Divergence& divergence, const Tensor& norms) const = 0;
  virtual void divergence_gradient(const Divergence& divergence, const Tensor& norms, const Tensor& sums,
                                   const Tensor& weights, const Tensor& out) const = 0;

  // [T,count] int64, ascending: the columns of each row's greatest logits, and of equals the first. 0 < count <= V.
  virtual Tensor best_columns(const Tensor& logits, int64_t count) const = 0;

  // Adds row t of grad [T,C] to row rows[t] of grad_table [V,C]. `rows` is int64; those outside [0,V) are left out.
  virtual void embedding_backward(const Tensor& grad, const Tensor& rows, const Tensor& grad_table) const = 0;

  // out [M,N] becomes, or with `add` gains, scale * left [M,K] times right [K,N]. Each may be a slice of columns, and
  // the last two may be transposed.
  virtual void multiply(const Tensor& out, const Tensor& left, const Tensor& right, double scale, bool add) const = 0;

  // out [R,N] becomes left [R,K] times right [G,K,N]: the first rows[0] rows times its first matrix, and so on. A group
  // may have no rows. The matrices may be transposed.
  virtual void multiply_groups(const Tensor& out, const Tensor& left, const Tensor& right,
                               at::IntArrayRef rows) const = 0;

  // grad_weight [N,C] += grad_out [T,N] transposed times input [T,C]. All three may have a longer first stride,
  // and the last two may be transposed.
  virtual void add_weight_gradient(const Tensor& grad_weight, const Tensor& grad_out, const Tensor& input) const = 0;

  // out [n] becomes the first n quantized values; see packed.hpp. It may start anywhere.
  virtual void expand(const Packed& packed, const Tensor& out) const = 0;

  // total (one float64) += the sum of squares of values ([n] wide, starting anywhere).
  virtual void add_squares(const Tensor& values, const Tensor& total) const = 0;

  // One update as torch.optim.AdamW makes it.
  virtual void adamw(const AdamState& state, const AdamStep& step) const = 0;

  // As add_rms_norm and its backward pass, for torch.nn.LayerNorm.
  virtual Normed add_layer_norm(const Tensor& input, const Tensor& branch, const Tensor& weight, const Tensor& bias,
                                double epsilon) const = 0;
  virtual Tensor layer_norm_backward(const Tensor& grad_normed, const Tensor& grad_residual, const Tensor& sum,
                                     const Tensor& weight, double epsilon, const Tensor& grad_weight,
                                     const Tensor& grad_bias) const = 0;

  virtual Tensor gelu(const Tensor& input, Gelu kind) const = 0;

  // In place, both ways: `grad` becomes the gradient of the input, and `input` becomes its GELU, which was not kept.
  virtual void gelu_backward(const Tensor& grad, const Tensor& input, Gelu kind) const = 0;

  // out [M,N] becomes left times right, laid out as for `multiply`, plus bias [N].
  virtual void multiply_with_bias(const Tensor& out, const Tensor& left, const Tensor& right,
                                  const Tensor& bias) const = 0;

  // Gated DeltaNet follows; see delta_net.hpp. No span's results depend on another span.

  // The convolution of qkv [T,C], which may have a longer first stride, and SiLU. Then each key head gets the length 1,
  // and each query head one over the root of its size.
  virtual Tensor convolve(const Tensor& qkv, const Convolution& convolution, const DeltaHeads& heads,
                          const DeltaSpans& spans) const = 0;

  // In place: qkv and the history become their gradients, and `grad` is spoilt. `grad_taps` may be undefined.
  virtual void convolve_backward(const Tensor& grad, const Tensor& qkv, const Convolution& convolution,
                                 const DeltaHeads& heads, const DeltaSpans& spans, const Tensor& grad_taps) const = 0;

  // Returns [T,H*Dv]. If `states` [N,H,Dk,Dv], wide, is defined, the first N spans start from it and leave their last
  // states in it. Other spans start from zero.
  virtual Tensor delta_rule(const DeltaTokens& tokens, const DeltaHeads& heads, const DeltaSpans& spans,
                            const Tensor& states) const = 0;

  // The same without an output. The states may have further columns, for which every value counts as zero.
  virtual void advance_states(const DeltaTokens& tokens, const DeltaHeads& heads, const DeltaSpans& spans,
                              const Tensor& states) const = 0;

  // [spans,H,Dk,Dv] wide: the gradient of each span's first state, through its outputs alone.
  virtual Tensor state_gradients(const Tensor& grad_out, const DeltaTokens& tokens, const DeltaHeads& heads,
                                 const DeltaSpans& spans) const = 0;

  // Turns `tokens` in place into their gradients. `states` are the first states as delta_rule was given them, and
  // `grad_ends` the gradients of the last ones. Both are left as they are, and may be undefined.
  virtual void delta_rule_backward(const Tensor& grad_out, const DeltaTokens& tokens, const DeltaHeads& heads,
                                   const DeltaSpans& spans, const Tensor& states, const Tensor& grad_ends) const = 0;

  // Each matrix of out [B,M,N] gains left [B,M,K] times right [B,K,N], which may be laid out as for `multiply`. All
  // wide.
  virtual void add_products(const Tensor& out, const Tensor& left, const Tensor& right) const = 0;

  // The RMSNorm of each head of values [T,H*D], with weight [D], times SiLU(gate). `gate` may have a longer first
  // stride.
  virtual Tensor gated_norm(const Tensor& values, const Tensor& gate, const Tensor& weight,
                            const NormOptions& options) const = 0;

  // In place: `grad` becomes the gradient of the values, and `gate` its own. `grad_weight` may be undefined.
  virtual void gated_norm_backward(const Tensor& grad, const Tensor& values, const Tensor& gate, const Tensor& weight,
                                   const NormOptions& options, const Tensor& grad_weight) const = 0;
};

}  // namespace longhaul::kernels
