#pragma once

#include <algorithm>
#include <functional>

#include "longhaul/base/arithmetic.hpp"
#include "longhaul/kernels/kernels.hpp"

#include "kernels/cpu/loops.hpp"

// What the fused kernels share: float32 tensors, a token at a time.
namespace longhaul::kernels {

inline bool is_float(const Tensor& tensor) { return tensor.scalar_type() == at::kFloat; }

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

inline void for_each_token(const Tensor& rows, const std::function<void(int64_t token)>& body) {
  loops::in_parallel(rows.size(0), rows.size(1), [&](int64_t begin, int64_t end) {
    for (int64_t token = begin; token < end; ++token) body(token);
  });
}

// Like for_each_token, for bodies that also add to `width` sums, which it returns. Unless `wanted`, they get null.
inline Tensor sum_over_tokens(const Tensor& rows, int64_t width, bool wanted,
                              const std::function<void(int64_t token, float* sums)>& body) {
  if (!wanted) {
    for_each_token(rows, [&](int64_t token) { body(token, nullptr); });
    return {};
  }
  constexpr int64_t kBlockTokens = 32;  // fixed, so that the sums do not depend on the number of threads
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

// What a norm multiplies by.
inline Tensor gain_of(const Tensor& weight, const NormOptions& options) {
  return weight.defined() && options.weight_offset != 0 ? weight.add(options.weight_offset) : weight;
}

}  // namespace longhaul::kernels
