#include <ATen/ops/cat.h>

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "longhaul/kernels/attention_merge.hpp"

#include "kernels/cuda/cuda_kernels.hpp"
#include "kernels/cuda/flash_attention.hpp"
#include "kernels/cuda/product_attention.hpp"

// Makes the calls of plan_calls, and puts their results together.
namespace longhaul::kernels::nvidia {
namespace {

// The operators read 16 bytes at a time without checking addresses or strides.
Tensor aligned_part(const Tensor& heads, const Tokens& tokens) {
  const Tensor part = tokens.of(heads);
  const bool aligned = reinterpret_cast<uintptr_t>(part.data_ptr()) % 16 == 0 && part.stride(0) % 8 == 0;
  return aligned ? part : part.clone(at::MemoryFormat::Contiguous);
}

Qkv operands(const Qkv& qkv, const AttentionCall& call) {
  return {aligned_part(qkv.q, call.queries), aligned_part(qkv.k, call.keys), aligned_part(qkv.v, call.keys)};
}

Tensor join(const std::vector<Tensor>& parts, int64_t dimension) {
  return parts.size() == 1 ? parts[0] : at::cat(parts, dimension);
}

// A gradient that arrives in parts, each of which follows the earlier ones or includes them.
class Gradient {
 public:
  void add(const Tokens& tokens, const Tensor& part) {
    for (; !parts_.empty() && begins_.back() >= tokens.begin; parts_.pop_back(), begins_.pop_back()) {
      part.narrow(0, begins_.back() - tokens.begin, parts_.back().size(0)).add_(parts_.back());
    }
    parts_.push_back(part);
    begins_.push_back(tokens.begin);
  }

  // Frees the parts.
  Tensor take() { return join(std::exchange(parts_, {}), 0); }

 private:
  std::vector<Tensor> parts_;
  std::vector<int64_t> begins_;
};

}  // namespace

std::optional<Comparison> CudaKernels::check_shortcuts(at::ScalarType type, const ComparedSizes& sizes) const {
  return type == at::kBFloat16 ? cudnn_.check(*this, gpu_.place, sizes) : std::nullopt;
}

bool CudaKernels::attends_by_products(const Qkv& qkv) const {
  return fuses(qkv.q) && qkv.q.numel() > 0 && qkv.q.size(2) > kLargestFlashHead;
}

std::vector<AttentionCall> CudaKernels::calls_for(const Qkv& qkv, const AttentionMask& mask) const {
  return plan_calls(mask, cudnn_.lengths(qkv), most_queries(qkv.q.size(1), qkv.q.size(2), gpu_.most_query_values));
}

Attended CudaKernels::attention(const Qkv& qkv, const AttentionMask& mask) const {
  if (attends_by_products(qkv)) return attend_by_products(gpu_, qkv, mask);
  if (!fuses(qkv.q) || !flash_takes(qkv)) return ReferenceKernels::attention(qkv, mask);
  std::vector<Tensor> out, lse;
  int64_t done = 0;  // queries
  for (const AttentionCall& call : calls_for(qkv, mask)) {
    const Qkv own = operands(qkv, call);
    std::optional<Attended> part = call.suits_cudnn ? cudnn_.forward(own, mask.causal) : std::nullopt;
    if (!part) part = flash_forward(own, mask, call);
    if (call.queries.begin < done) {
      merge_attended({out.back(), lse.back()}, *part);
    } else {
      out.push_back(part->out);
      lse.push_back(part->lse);
      done += call.queries.count;
    }
  }
  return {join(out, 0), join(lse, 1)};
}

Qkv CudaKernels::attention_backward(const Tensor& grad_out, const Qkv& qkv, const Attended& result,
                                    const AttentionMask& mask) const {
  if (attends_by_products(qkv)) return attend_by_products_backward(gpu_, grad_out, qkv, result, mask);
  if (!fuses(qkv.q) || !flash_takes(qkv)) return ReferenceKernels::attention_backward(grad_out, qkv, result, mask);
  Gradient grad_q, grad_k, grad_v;
  for (const AttentionCall& call : calls_for(qkv, mask)) {
    const Qkv own = operands(qkv, call);
    const Tensor grad = aligned_part(grad_out, call.queries);
    const Attended attended{aligned_part(result.out, call.queries), call.queries.of(result.lse, 1)};
    std::optional<Qkv> part = call.suits_cudnn ? cudnn_.backward(grad, own, attended, mask.causal) : std::nullopt;
    if (!part) part = flash_backward(grad, own, attended, mask, call);
    grad_q.add(call.queries, part->q);
    grad_k.add(call.keys, part->k);
    grad_v.add(call.keys, part->v);
  }
  return {grad_q.take(), grad_k.take(), grad_v.take()};
}

}  // namespace longhaul::kernels::nvidia
