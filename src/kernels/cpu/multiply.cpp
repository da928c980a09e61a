#include <algorithm>

#include "kernels/cpu/blocked.hpp"
#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/profiled.hpp"

namespace longhaul::kernels {
namespace {

constexpr int64_t kFewestRows = 4;  // for fewer, packing the right side costs more than it gains
constexpr int64_t kThinnest = 32;

bool is_plain_float(const Tensor& matrix) {
  return matrix.scalar_type() == at::kFloat && matrix.numel() > 0 && (matrix.stride(0) == 1 || matrix.stride(1) == 1);
}

simd::Matrix matrix_of(const Tensor& matrix) {
  return {matrix.data_ptr<float>(), matrix.size(0), matrix.size(1), matrix.stride(0), matrix.stride(1)};
}

}  // namespace

// On AMD's CPUs, MKL leaves a tenth or more unused. On Intel's with AVX-512 it is the faster only for thin matrices,
// such as an adapter's: it packs both sides, and its threads wait for the slowest.
CpuKernels::Products CpuKernels::best_products() {
#ifdef __x86_64__
  if (__builtin_cpu_is("amd") && simd::usable_routines().front() != &simd::kPortable) return Products::own;
  if (simd::usable_routines().front() == &simd::kAvx512) return Products::own_unless_thin;
#endif
  return Products::library;
}

void CpuKernels::multiply(const Tensor& out, const Tensor& left, const Tensor& right, double scale, bool add) const {
  const Profiled profiled(__func__);
  const bool is_thin = std::min({out.size(0), out.size(1), left.size(1)}) < kThinnest;
  const bool is_own = is_thin ? products_ == Products::own : products_ != Products::library;
  if (!is_own || out.size(0) < kFewestRows || out.stride(1) != 1 || !is_plain_float(out) || !is_plain_float(left) ||
      !is_plain_float(right)) {
    return ReferenceKernels::multiply(out, left, right, scale, add);
  }
  TORCH_CHECK(out.size(0) == left.size(0) && left.size(1) == right.size(0) && right.size(1) == out.size(1),
              "cannot multiply ", left.sizes(), " by ", right.sizes(), " into ", out.sizes());
  blocked::multiply(routines_, {matrix_of(out), matrix_of(left), matrix_of(right), static_cast<float>(scale), add});
}

void CpuKernels::add_weight_gradient(const Tensor& grad_weight, const Tensor& grad_out, const Tensor& input) const {
  const Profiled profiled(__func__);
  const at::ScalarType type = grad_weight.scalar_type();
  multiply(grad_weight, grad_out.to(type).t(), input.to(type), 1, true);
}

}  // namespace longhaul::kernels
