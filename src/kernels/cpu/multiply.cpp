#include "kernels/cpu/blocked.hpp"
#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/profiled.hpp"

namespace longhaul::kernels {
namespace {

constexpr int64_t kFewestRows = 4;  // for fewer, packing the right side costs more than it gains

bool is_plain_float(const Tensor& matrix) {
  return matrix.scalar_type() == at::kFloat && matrix.numel() > 0 && (matrix.stride(0) == 1 || matrix.stride(1) == 1);
}

simd::Matrix matrix_of(const Tensor& matrix) {
  return {matrix.data_ptr<float>(), matrix.size(0), matrix.size(1), matrix.stride(0), matrix.stride(1)};
}

}  // namespace

// MKL is tuned for Intel's CPUs, and other BLAS libraries for theirs. On AMD's it leaves a tenth or more unused.
CpuKernels::Products CpuKernels::best_products() {
#ifdef __x86_64__
  if (__builtin_cpu_is("amd") && simd::usable_routines().front() != &simd::kPortable) return Products::own;
#endif
  return Products::library;
}

void CpuKernels::multiply(const Tensor& out, const Tensor& left, const Tensor& right, double scale, bool add) const {
  const Profiled profiled(__func__);
  if (products_ == Products::library || out.size(0) < kFewestRows || out.stride(1) != 1 || !is_plain_float(out) ||
      !is_plain_float(left) || !is_plain_float(right)) {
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
