#include "kernels/cuda/cudnn_attention.hpp"

#include <ATen/ops/_scaled_dot_product_cudnn_attention.h>
#include <ATen/ops/_scaled_dot_product_cudnn_attention_backward.h>

#include <algorithm>
#include <cmath>
#include <iostream>

#include "longhaul/base/error.hpp"
#include "longhaul/base/log.hpp"

namespace longhaul::kernels::nvidia {
namespace {

constexpr int64_t kLargestCudnnHead = 128;  // larger ones depend on the GPU and on cuDNN's release

// [T,heads,D] as [1,heads,T,D]. cuDNN is told even the strides of dimensions of size 1, so they are spelled out.
Tensor as_batch(const Tensor& heads) {
  const int64_t tokens = heads.size(0), size = heads.size(2), stride = heads.stride(0);
  return heads.as_strided({1, heads.size(1), tokens, size}, {tokens * stride, size, stride, 1});
}

// No copy: the operators lay their results out in the order of their inputs.
Tensor from_batch(const Tensor& batch) { return batch[0].transpose(0, 1).contiguous(); }

}  // namespace

std::string CudnnAttention::name() const {
  return str("cuDNN ", version_ / 10000, '.', version_ / 100 % 100, '.', version_ % 100);
}

std::optional<Comparison> CudnnAttention::check(const Kernels& kernels, at::Device place, ComparedSizes sizes) {
  if (shortest_ == 0 || sizes.longest_row < shortest_) return std::nullopt;
  if (sizes.head_size % 8 != 0 || sizes.head_size > kLargestCudnnHead) return std::nullopt;
  shapes_.insert({sizes.heads, sizes.kv_heads, sizes.head_size});
  sizes.tokens = shortest_ + 1;  // the last is left to flash attention
  Comparison comparison;
  try {
    comparison = compare_long_attention(kernels, place, at::kBFloat16, sizes);
  } catch (const c10::Error& error) {  // a kernel that faults takes the GPU's context with it
    fail("checking the attention of ", name(),
         ", which LONGHAUL_CUDNN_ATTENTION=0 turns off: ", error.what_without_backtrace());
  }
  if (shortest_ == 0) comparison.error = INFINITY;  // what passed was flash attention
  comparison.kernel = str(name(), ", ", sizes.heads, ':', sizes.kv_heads, " heads of size ", sizes.head_size);
  if (comparison.passed()) {
    log::info("attention: ", comparison.kernel, ", from ", with_commas(shortest_), " tokens");
  } else {
    give_up(str("it is off by ", comparison.error));
  }
  return comparison;
}

// Offsets stay within 32 bits, which is as far as cuDNN is known to work.
CudnnLengths CudnnAttention::lengths(const Qkv& qkv) const {
  if (!is_allowed_ || !shapes_.contains({qkv.q.size(1), qkv.k.size(1), qkv.q.size(2)})) return {};
  return {shortest_, INT32_MAX / std::max({qkv.q.stride(0), qkv.k.stride(0), qkv.v.stride(0), int64_t{1}})};
}

template <class Call>
auto CudnnAttention::attempt(const Call& call) -> std::optional<decltype(call())> {
  if (shortest_ == 0) return std::nullopt;
  try {
    ++calls_;
    return call();
  } catch (const c10::OutOfMemoryError&) {
    throw;  // flash attention needs as much
  } catch (const std::exception& error) {
    const std::string message = error.what();
    give_up(message.substr(0, message.find('\n')));
    return std::nullopt;
  }
}

void CudnnAttention::give_up(const std::string& reason) {
  if (shortest_ == 0) return;
  shortest_ = 0;
  // Only this rank may have met the fault, and its log may be muted.
  std::cerr << str("warning: the attention of ", name(), " failed, so flash attention takes its place: ", reason, '\n');
}

std::optional<Attended> CudnnAttention::forward(const Qkv& qkv, bool causal) {
  return attempt([&] {
    const auto results =
        at::_scaled_dot_product_cudnn_attention(as_batch(qkv.q), as_batch(qkv.k), as_batch(qkv.v), /*attn_bias=*/{},
                                                /*compute_log_sumexp=*/true, /*dropout_p=*/0, causal);
    return Attended{from_batch(std::get<0>(results)), std::get<1>(results).reshape({qkv.q.size(1), qkv.q.size(0)})};
  });
}

// LibTorch finds its plans by the shapes and strides of q, k and v alone, so the rest must always be laid out alike.
std::optional<Qkv> CudnnAttention::backward(const Tensor& grad_out, const Qkv& qkv, const Attended& result,
                                            bool causal) {
  return attempt([&] {
    const int64_t queries = qkv.q.size(0), keys = qkv.k.size(0);
    const Tensor lse = result.lse.new_empty({1, qkv.q.size(1), queries, 1}).copy_(result.lse.unsqueeze(2));
    const Tensor random_state = qkv.q.new_empty({}, at::kLong);  // read only with dropout
    const auto [q, k, v] = at::_scaled_dot_product_cudnn_attention_backward(
        as_batch(grad_out.contiguous()), as_batch(qkv.q), as_batch(qkv.k), as_batch(qkv.v),
        as_batch(result.out.contiguous()), lse, random_state, random_state, /*attn_bias=*/{}, /*cum_seq_q=*/{},
        /*cum_seq_k=*/{}, queries, keys, /*dropout_p=*/0, causal);
    return Qkv{from_batch(q), from_batch(k), from_batch(v)};
  });
}

}  // namespace longhaul::kernels::nvidia
