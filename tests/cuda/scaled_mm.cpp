#include "cuda/scaled_mm.hpp"

#include <ATen/core/Tensor.h>
#include <ATen/ops/_scaled_mm.h>
#include <torch/library.h>

#include <optional>

namespace longhaul::test {
namespace {

using at::Tensor;

bool is_aligned(const Tensor& tensor) { return reinterpret_cast<uintptr_t>(tensor.const_data_ptr()) % 16 == 0; }

bool has_aligned_rows(const Tensor& matrix) {
  return matrix.dim() == 2 && is_aligned(matrix) && matrix.stride(1) == 1 && matrix.stride(0) >= matrix.size(1) &&
         matrix.stride(0) * matrix.element_size() % 16 == 0;
}

Tensor& scaled_mm(c10::DispatchKeySet keys, const Tensor& a, const Tensor& b, const Tensor& scale_a,
                  const Tensor& scale_b, const std::optional<Tensor>& bias, const std::optional<Tensor>& scale_result,
                  std::optional<at::ScalarType> type, bool sums_quickly, Tensor& out) {
  if (!a.is_cpu()) {
    const c10::DispatchKeySet below(c10::DispatchKeySet::FULL_AFTER, c10::DispatchKey::BackendSelect);
    return at::_ops::_scaled_mm_out::redispatch(keys & below, a, b, scale_a, scale_b, bias, scale_result, type,
                                                sums_quickly, out);
  }
  TORCH_CHECK(has_aligned_rows(a) && has_aligned_rows(b.t()), "a must be row-major, and b column-major");
  TORCH_CHECK(a.size(1) == b.size(0) && b.size(0) % 16 == 0 && b.size(1) % 16 == 0);
  TORCH_CHECK(a.scalar_type() == at::kFloat8_e4m3fn || a.scalar_type() == at::kFloat8_e5m2);
  TORCH_CHECK(b.scalar_type() == at::kFloat8_e4m3fn);
  TORCH_CHECK(scale_a.sizes().equals({a.size(0), 1}) && scale_a.stride(0) == 1);
  TORCH_CHECK(scale_b.sizes().equals({1, b.size(1)}) && scale_b.stride(1) == 1);
  for (const Tensor& scale : {scale_a, scale_b}) TORCH_CHECK(scale.scalar_type() == at::kFloat && is_aligned(scale));
  TORCH_CHECK(type == at::kBFloat16 && out.scalar_type() == at::kBFloat16 && !scale_result);
  TORCH_CHECK(has_aligned_rows(out) && out.sizes().equals({a.size(0), b.size(1)}), "a GPU would resize the result");
  const Tensor sums = a.to(at::kFloat).mm(b.to(at::kFloat)).mul_(scale_a).mul_(scale_b);
  if (bias) {
    TORCH_CHECK(bias->defined() && bias->scalar_type() == at::kBFloat16 && bias->sizes().equals({b.size(1)}));
    TORCH_CHECK(bias->stride(0) == 1 && is_aligned(*bias));
    sums.add_(*bias);
  }
  out.copy_(sums);
  return out;
}

}  // namespace

// Under a key that comes before the CPU's, since that has a kernel of its own.
void register_scaled_mm_stand_in() {
  static const torch::Library registered = [] {
    torch::Library library = MAKE_TORCH_LIBRARY_IMPL(aten, BackendSelect);
    library.impl("_scaled_mm.out", TORCH_FN(scaled_mm));
    return library;
  }();
}

}  // namespace longhaul::test
