#include "kernels/cuda/cuda_kernels.hpp"

#include <ATen/ops/addmm.h>
#include <ATen/ops/empty.h>
#include <c10/core/DeviceGuard.h>

#include <cmath>
#include <cstddef>
#include <vector>

#include "longhaul/base/error.hpp"

#include "kernels/cuda/launches.hpp"
#include "kernels/dropout_mask.hpp"

namespace longhaul::kernels::nvidia {
namespace {

static_assert(sizeof(TokenSummary) == kLogitSummaryColumns * sizeof(float));
static_assert(offsetof(TokenSummary, log_sum_exp) == kLogSumExp * sizeof(float));
static_assert(offsetof(TokenSummary, target_logit) == kTargetLogit * sizeof(float));
static_assert(offsetof(TokenSummary, best_logit) == kBestLogit * sizeof(float));
static_assert(offsetof(TokenSummary, best_token) == kBestToken * sizeof(float));

// Turns the tensors of one call into pointers. A kernel trusts those, so each tensor is checked here.
// The pointer of an undefined tensor is null.
class Call {
 public:
  Call(const Gpu& gpu, const char* name, const Tensor& typical)
      : gpu_(gpu), name_(name), options_(typical.options()), guard_(gpu.place) {}

  Element element() const { return type() == at::kBFloat16 ? Element::bfloat16 : Element::float32; }
  Tensor empty(at::IntArrayRef shape) const { return at::empty(shape, options_); }
  Tensor empty_floats(at::IntArrayRef shape) const { return at::empty(shape, options_.dtype(at::kFloat)); }

  void* values(const Tensor& tensor, int64_t count) const { return pointer(tensor, type(), count); }

  template <class T>
  T* typed(const Tensor& tensor, int64_t count) const {
    return static_cast<T*>(pointer(tensor, c10::CppTypeToScalarType<T>::value, count));
  }

  Heads heads(const Tensor& tensor, at::IntArrayRef shape) const {
    if (!tensor.defined()) return {};
    require(tensor, type(), tensor.sizes() == shape && (shape[0] == 0 || tensor[0].is_contiguous()), shape);
    return {tensor.data_ptr(), tensor.stride(0)};
  }

  // Scratch memory is freed before the kernel has run, which the caching allocator allows within one stream.
  template <class Job>
  void run(const Job& job) const {
    std::vector<Tensor> kept;
    const auto scratch = [&](int64_t bytes) {
      return kept.emplace_back(at::empty({bytes}, options_.dtype(at::kByte))).data_ptr();
    };
    enqueue(Queue{gpu_.current_stream(), gpu_.multiprocessors, scratch}, job);
  }

 private:
  at::ScalarType type() const { return options_.dtype().toScalarType(); }

  void* pointer(const Tensor& tensor, at::ScalarType wanted, int64_t count) const {
    if (!tensor.defined()) return nullptr;
    require(tensor, wanted, tensor.is_contiguous() && tensor.numel() == count, count);
    return tensor.data_ptr();
  }

  void require(const Tensor& tensor, at::ScalarType wanted, bool laid_out, at::IntArrayRef shape) const {
    if (laid_out && tensor.scalar_type() == wanted && tensor.device() == gpu_.place) return;
    fail(name_, " needs ", shape, " contiguous ", wanted, " values on ", gpu_.place, ", but got ", tensor.sizes(),
         " with strides ", tensor.strides(), " of ", tensor.scalar_type(), " on ", tensor.device());
  }

  const Gpu& gpu_;
  const char* name_;
  at::TensorOptions options_;
  c10::DeviceGuard guard_;
};

int64_t head_size(const Rope& rope) { return 2 * rope.cos.size(1); }

// Heads `first` to `first + count` of a fused projection, as [T,count,D].
Tensor heads_in(const Tensor& fused, const Rope& rope, int64_t first, int64_t count) {
  return fused.unflatten(1, {fused.size(1) / head_size(rope), head_size(rope)}).narrow(1, first, count);
}

// The query and key heads of `from` go to `fused`, and so do its value heads if defined.
Rotation rotation(const Call& call, const Rope& rope, const Qkv& from, const Tensor& fused) {
  const int64_t tokens = fused.size(0), size = head_size(rope), all = rope.heads + 2 * rope.kv_heads;
  return {call.element(),
          tokens,
          static_cast<int>(rope.heads),
          static_cast<int>(rope.kv_heads),
          static_cast<int>(size),
          call.typed<float>(rope.cos, tokens * size / 2),
          call.typed<float>(rope.sin, tokens * size / 2),
          call.values(rope.q_norm, size),
          call.values(rope.k_norm, size),
          static_cast<float>(rope.epsilon),
          call.heads(from.q, {tokens, rope.heads, size}),
          call.heads(from.k, {tokens, rope.kv_heads, size}),
          call.heads(from.v, {tokens, rope.kv_heads, size}),
          call.heads(heads_in(fused, rope, 0, all), {tokens, all, size})};
}

Swiglu gating(const Call& call, const Tensor& gate_up, const Tensor& hidden, bool backward) {
  return {call.element(),
          hidden.size(0),
          hidden.size(1),
          call.values(gate_up, 2 * hidden.numel()),
          call.values(hidden, hidden.numel()),
          backward};
}

Logits logits_of(const Call& call, const Tensor& logits, const Tensor& targets, int64_t first_token) {
  const Heads rows = call.heads(logits, logits.sizes());
  return {.element = call.element(),
          .tokens = logits.size(0),
          .vocabulary = logits.size(1),
          .first_token = first_token,
          .stride = rows.stride,
          .data = rows.data,
          .targets = call.typed<int64_t>(targets, logits.size(0))};
}

TokenSummary* summaries(const Call& call, const Tensor& summary, int64_t tokens) {
  return reinterpret_cast<TokenSummary*>(call.typed<float>(summary, tokens * kLogitSummaryColumns));
}

}  // namespace

bool CudaKernels::fuses(const Tensor& tensor) const {
  return tensor.device() == gpu_.place && (tensor.scalar_type() == at::kFloat || tensor.scalar_type() == at::kBFloat16);
}

Normed CudaKernels::add_rms_norm(const Tensor& input, const Tensor& branch, const Tensor& weight,
                                 double epsilon) const {
  const int64_t channels = input.size(1), count = input.numel();
  if (!fuses(input) || channels > kMostChannels) return ReferenceKernels::add_rms_norm(input, branch, weight, epsilon);
  const Call call(gpu_, "add_rms_norm", input);
  Normed result{branch.defined() ? call.empty(input.sizes()) : input, call.empty(input.sizes())};
  call.run(AddRmsNorm{call.element(), input.size(0), static_cast<int>(channels), static_cast<float>(epsilon),
                      call.values(input, count), call.values(branch, count), call.values(weight, channels),
                      result.sum.data_ptr(), result.normed.data_ptr()});
  return result;
}

Tensor CudaKernels::rms_norm_backward(const Tensor& grad_normed, const Tensor& grad_residual, const Tensor& sum,
                                      const Tensor& weight, double epsilon, const Tensor& grad_weight) const {
  const int64_t channels = sum.size(1), count = sum.numel();
  if (!fuses(sum) || channels > kMostChannels) {
    return ReferenceKernels::rms_norm_backward(grad_normed, grad_residual, sum, weight, epsilon, grad_weight);
  }
  const Call call(gpu_, "rms_norm_backward", sum);
  Tensor grad_sum = call.empty(sum.sizes());
  call.run(RmsNormBackward{call.element(), sum.size(0), static_cast<int>(channels), static_cast<float>(epsilon),
                           call.values(grad_normed, count), call.values(grad_residual, count), call.values(sum, count),
                           call.values(weight, channels), grad_sum.data_ptr(),
                           call.typed<float>(grad_weight, channels)});
  return grad_sum;
}

void CudaKernels::rope(const Tensor& qkv, const Rope& rope) const {
  if (!fuses(qkv) || head_size(rope) > kLargestHead) return ReferenceKernels::rope(qkv, rope);
  const Call call(gpu_, "rope", qkv);
  const Tensor q = heads_in(qkv, rope, 0, rope.heads), k = heads_in(qkv, rope, rope.heads, rope.kv_heads);
  call.run(rotation(call, rope, {q, k, {}}, qkv));
}

Tensor CudaKernels::rope_backward(const Qkv& grads, const Rope& rope, const Tensor& qk_before,
                                  const Tensor& grad_q_norm, const Tensor& grad_k_norm) const {
  if (!fuses(grads.q) || head_size(rope) > kLargestHead) {
    return ReferenceKernels::rope_backward(grads, rope, qk_before, grad_q_norm, grad_k_norm);
  }
  const Call call(gpu_, "rope_backward", grads.q);
  const int64_t tokens = grads.q.size(0), size = head_size(rope), turned = rope.heads + rope.kv_heads;
  Tensor grad_qkv = call.empty({tokens, (turned + rope.kv_heads) * size});
  const Tensor before = rope.q_norm.defined() ? heads_in(qk_before, rope, 0, turned) : Tensor();
  call.run(RotationBackward{rotation(call, rope, grads, grad_qkv), call.heads(before, {tokens, turned, size}),
                            call.typed<float>(grad_q_norm, size), call.typed<float>(grad_k_norm, size)});
  return grad_qkv;
}

Tensor CudaKernels::swiglu(const Tensor& gate_up) const {
  if (!fuses(gate_up)) return ReferenceKernels::swiglu(gate_up);
  const Call call(gpu_, "swiglu", gate_up);
  Tensor hidden = call.empty({gate_up.size(0), gate_up.size(1) / 2});
  call.run(gating(call, gate_up, hidden, false));
  return hidden;
}

void CudaKernels::swiglu_backward(const Tensor& grad, const Tensor& gate_up) const {
  if (!fuses(gate_up)) return ReferenceKernels::swiglu_backward(grad, gate_up);
  const Call call(gpu_, "swiglu_backward", gate_up);
  call.run(gating(call, gate_up, grad, true));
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

Tensor CudaKernels::logit_summary(const Tensor& logits, const Tensor& targets, int64_t first_token) const {
  if (!fuses(logits)) return ReferenceKernels::logit_summary(logits, targets, first_token);
  const Call call(gpu_, "logit_summary", logits);
  Tensor summary = call.empty_floats({logits.size(0), kLogitSummaryColumns});
  call.run(SummarizeLogits{logits_of(call, logits, targets, first_token), summaries(call, summary, logits.size(0))});
  return summary;
}

Tensor CudaKernels::cross_entropy(const Tensor& logits, const Tensor& summary, const Tensor& targets,
                                  int64_t first_token, const Tensor& weights, bool dft) const {
  if (!fuses(logits)) return ReferenceKernels::cross_entropy(logits, summary, targets, first_token, weights, dft);
  const Call call(gpu_, "cross_entropy", logits);
  const int64_t tokens = logits.size(0);
  Tensor losses = call.empty_floats({tokens});
  call.run(CrossEntropy{logits_of(call, logits, targets, first_token), summaries(call, summary, tokens),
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

// With the result as its own addend, cuBLAS accumulates in place: there is no bfloat16 gradient and no copy.
void CudaKernels::add_weight_gradient(const Tensor& grad_weight, const Tensor& grad_out, const Tensor& input) const {
  if (!fuses(input) || input.scalar_type() != at::kBFloat16) {
    return ReferenceKernels::add_weight_gradient(grad_weight, grad_out, input);
  }
  Tensor sums = grad_weight;
  at::addmm_out(sums, sums, grad_out.t(), input, at::kFloat);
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
