#include "longhaul/kernels/fp8.hpp"

#include <ATen/ops/empty.h>

#include <bit>
#include <cmath>

#include "longhaul/base/arithmetic.hpp"
#include "longhaul/base/error.hpp"
#include "longhaul/kernels/reference.hpp"

#include "kernels/fp8_scale.hpp"

namespace longhaul::kernels {
namespace {

// A GPU reads and writes all of these 16 bytes at a time.
bool is_packed(const Tensor& tensor, at::ScalarType type) {
  return tensor.scalar_type() == type && tensor.is_contiguous() &&
         reinterpret_cast<uintptr_t>(tensor.const_data_ptr()) % 16 == 0;
}

bool is_well_formed(const Fp8Rows& rows, at::ScalarType type) {
  return is_packed(rows.values, type) && rows.values.dim() == 2 && rows.values.size(1) % kFp8Multiple == 0 &&
         is_packed(rows.scales, at::kFloat) && rows.scales.dim() == 1 && rows.scales.size(0) == rows.values.size(0);
}

}  // namespace

void check_fp8_product(const Fp8Product& product) {
  const Tensor &left = product.left.values, &right = product.right.values, &out = product.out, &bias = product.bias;
  const auto require = [&](bool holds, const char* rule) {
    if (!holds) fail("an FP8 product of ", left.sizes(), " and ", right.sizes(), " breaks a GPU's rule: ", rule);
  };
  require(is_well_formed(product.left, at::kFloat8_e4m3fn) || is_well_formed(product.left, at::kFloat8_e5m2),
          "the left side is e4m3 or e5m2, in aligned rows of a multiple of 16, with one float32 scale each");
  require(is_well_formed(product.right, at::kFloat8_e4m3fn),
          "the right side is e4m3, in aligned rows of a multiple of 16, with one float32 scale each");
  require(left.size(1) == right.size(1) && right.size(0) % kFp8Multiple == 0,
          "the inner sizes agree, and the result's width is a multiple of 16");
  require(is_packed(out, at::kBFloat16) && out.sizes().equals({left.size(0), right.size(0)}),
          "the result is bfloat16, contiguous and aligned");
  require(!bias.defined() || (is_packed(bias, at::kBFloat16) && bias.sizes().equals({right.size(0)})),
          "the bias is bfloat16, contiguous and aligned");
}

void multiply_in_fp8(const Kernels& kernels, const Tensor& out, const Tensor& left, const Tensor& right,
                     const Fp8Options& options) {
  if (out.numel() == 0) return;
  const int64_t width = round_up(out.size(1), kFp8Multiple);
  const bool is_whole = width == out.size(1), is_direct = is_whole && !options.add && is_packed(out, at::kBFloat16);
  const bool joins_bias = options.bias.defined() && is_whole && is_packed(options.bias, at::kBFloat16);
  const Tensor result = is_direct ? out : at::empty({out.size(0), width}, out.options().dtype(at::kBFloat16));
  kernels.multiply_fp8({.out = result,
                        .left = kernels.to_fp8(left, options.left_type, left.size(0)),
                        .right = kernels.to_fp8(right.t(), at::kFloat8_e4m3fn, width),
                        .bias = joins_bias ? options.bias : Tensor(),
                        .sums_quickly = options.sums_quickly});
  if (options.add) {
    out.add_(result.narrow(1, 0, out.size(1)));
  } else if (!is_direct) {
    out.copy_(result.narrow(1, 0, out.size(1)));
  }
  if (options.bias.defined() && !joins_bias) out.add_(options.bias);
}

Fp8Rows ReferenceKernels::to_fp8(const Tensor& matrix, at::ScalarType type, int64_t rows) const {
  const int exponent = type == at::kFloat8_e5m2 ? kE5m2Exponent : kE4m3Exponent;
  const Tensor padded = matrix.new_zeros({rows, round_up(matrix.size(1), kFp8Multiple)}, at::kFloat);
  padded.narrow(0, 0, matrix.size(0)).narrow(1, 0, matrix.size(1)).copy_(matrix);
  const Tensor on_host = padded.abs().amax(1).cpu();
  for (float *scale = on_host.data_ptr<float>(), *end = scale + rows; scale != end; ++scale) {
    *scale = std::bit_cast<float>(fp8_scale_bits(std::bit_cast<uint32_t>(*scale) & kMagnitudeBits, exponent));
  }
  const Tensor scales = on_host.to(matrix.device());
  const double largest = std::ldexp(1.75, exponent);
  return {.values = padded.div_(scales.unsqueeze(1)).clamp_(-largest, largest).to(type), .scales = scales};
}

// It stands in for a GPU's product: ATen's on a CPU has no scales for rows, and accepts what a GPU refuses.
void ReferenceKernels::multiply_fp8(const Fp8Product& product) const {
  check_fp8_product(product);
  const Tensor sums = product.out.new_empty(product.out.sizes(), at::kFloat);
  multiply(sums, product.left.values.to(at::kFloat), product.right.values.to(at::kFloat).t(), 1, false);
  sums.mul_(product.left.scales.unsqueeze(1)).mul_(product.right.scales);
  product.out.copy_(product.bias.defined() ? sums.add_(product.bias) : sums);
}

}  // namespace longhaul::kernels
