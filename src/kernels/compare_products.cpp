#include "longhaul/kernels/compare_products.hpp"

#include <ATen/TensorOperators.h>

#include "longhaul/base/arithmetic.hpp"
#include "longhaul/kernels/fp8.hpp"
#include "longhaul/kernels/reference.hpp"

#include "kernels/compared.hpp"

namespace longhaul::kernels {
namespace {

// Rounding to e4m3 errs by 2.7% on average, and to e5m2 by 5.3%, so a product of the two by 6%. A comparison measures
// that against a row's size plus the average size.
constexpr double kFp8Tolerance = 0.08;

Outputs adapter_passes(const Kernels& kernels, Draws draws, const AdapterSizes& sizes) {
  const int64_t width = sizes.adapters * sizes.rank;
  const Tensor input = draws.normal({sizes.tokens, sizes.channels}), down = draws.normal({width, sizes.channels});
  const Tensor grad_inner = draws.normal({sizes.tokens, width});
  const Tensor keys = draws.integers(sizes.tokens, -(int64_t{1} << 62), int64_t{1} << 62);
  std::vector<Dropout> all(sizes.adapters, {.token_keys = keys, .first_column = 5, .probability = 0.3});
  for (size_t index = 0; index < all.size(); ++index) all[index].key = 0xfedcba9876543210U * (index + 1);
  Outputs outputs;
  for (const std::vector<Dropout>& masks : {all, {}}) {
    const Tensor inner = draws.normal(grad_inner.sizes()), grad_down = draws.wide_normal(down.sizes());
    const Tensor written = draws.normal(input.sizes()), added = draws.normal(input.sizes());
    kernels.lora_inner(inner, input, down, masks, 1.5);
    kernels.lora_input_gradient(written, grad_inner, down, masks, false);
    kernels.lora_input_gradient(added, grad_inner, down, masks, true);
    kernels.add_lora_down_gradient(grad_down, grad_inner, input, masks);
    outputs.insert(outputs.end(), {inner, written, added, grad_down});
  }
  return outputs;
}

// Rows and columns have sizes of their own, so that a scale in the wrong place shows.
struct Projection {
  Projection(Draws draws, const Fp8Sizes& sizes) {
    const auto uneven = [&](int64_t rows, int64_t columns) {
      return draws.normal({rows, columns}) * draws.integers(rows, 1, 5).unsqueeze(1) * draws.integers(columns, 1, 5);
    };
    input = uneven(sizes.tokens, sizes.inputs);
    weight = uneven(sizes.outputs, sizes.inputs) / 64;
    grad = uneven(sizes.tokens, sizes.outputs) / (1 << 24);
    bias = draws.normal({sizes.outputs});
  }

  Outputs casts(const Kernels& kernels) const {
    Outputs outputs;
    for (const Tensor& matrix : {input, grad, weight.t()}) {
      const at::ScalarType type = matrix.is_same(grad) ? at::kFloat8_e5m2 : at::kFloat8_e4m3fn;
      const Fp8Rows rows = kernels.to_fp8(matrix, type, round_up(matrix.size(0), kFp8Multiple));
      outputs.insert(outputs.end(), {rows.values.cpu().to(at::kFloat), rows.scales});
    }
    return outputs;
  }

  Outputs in_fp8(const Kernels& kernels) const {
    Outputs outputs{grad.new_empty(grad.sizes()), input.new_empty(input.sizes()), input.new_empty(input.sizes())};
    multiply_in_fp8(kernels, outputs[0], input, weight.t(), {.bias = bias, .sums_quickly = true});
    multiply_in_fp8(kernels, outputs[1], grad, weight, {});
    multiply_in_fp8(kernels, outputs[2], grad, weight, {.left_type = at::kFloat8_e5m2});
    return outputs;
  }

  Outputs in_bfloat16() const {
    const auto product = [&](const Tensor& left, const Tensor& right) {
      return left.to(at::kBFloat16).mm(right.to(at::kBFloat16)).to(input.scalar_type());
    };
    const Tensor grad_input = product(grad, weight);
    return {product(input, weight.t()) + bias, grad_input, grad_input};
  }

  Tensor input, weight, grad, bias;
};

}  // namespace

Comparison compare_adapters(const Kernels& kernels, at::Device place, at::ScalarType type, const AdapterSizes& sizes) {
  return compare_outputs("LoRA", type, adapter_passes(kernels, {place, type}, sizes),
                         adapter_passes(ReferenceKernels(), {place, type}, sizes));
}

std::vector<Comparison> compare_fp8(const Kernels& kernels, at::Device place, at::ScalarType type,
                                    const Fp8Sizes& sizes) {
  const Projection ours({place, type}, sizes), on_host({at::kCPU, type}, sizes);
  const Outputs products = ours.in_fp8(kernels);
  Comparison cast = compare_outputs("FP8 cast", type, ours.casts(kernels), on_host.casts(ReferenceKernels()));
  cast.tolerance = 0;
  Comparison rounding = compare_outputs("FP8 product against bfloat16", type, products, ours.in_bfloat16());
  rounding.tolerance = kFp8Tolerance;
  return {cast, compare_outputs("FP8 product", at::kBFloat16, products, on_host.in_fp8(ReferenceKernels())), rounding};
}

}  // namespace longhaul::kernels
