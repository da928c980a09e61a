#include "longhaul/kernels/fp8.hpp"

#include <ATen/ops/_scaled_mm.h>

#include <optional>

#include "longhaul/base/arithmetic.hpp"

#include "kernels/cuda/call.hpp"
#include "kernels/cuda/cuda_kernels.hpp"
#include "kernels/cuda/fp8_jobs.hpp"

namespace longhaul::kernels::nvidia {

Fp8Rows CudaKernels::to_fp8(const Tensor& matrix, at::ScalarType type, int64_t rows) const {
  if (!fuses(matrix)) return ReferenceKernels::to_fp8(matrix, type, rows);
  const Call call(gpu_, "to_fp8", matrix);
  const bool transposed = matrix.size(1) > 1 && matrix.stride(1) != 1;
  const Tensor source = transposed ? matrix.t() : matrix;
  const int64_t columns = round_up(matrix.size(1), kFp8Multiple);
  Fp8Rows result{.values = matrix.new_empty({rows, columns}, type), .scales = call.empty_floats({rows})};
  call.run(ToFp8{.element = call.element(),
                 .rows = matrix.size(0),
                 .columns = matrix.size(1),
                 .source = call.heads(source, source.sizes()),
                 .transposed = transposed,
                 .e5m2 = type == at::kFloat8_e5m2,
                 .padded_rows = rows,
                 .padded_columns = columns,
                 .values = static_cast<uint8_t*>(result.values.data_ptr()),
                 .scales = result.scales.data_ptr<float>()});
  return result;
}

void CudaKernels::multiply_fp8(const Fp8Product& product) const {
  check_fp8_product(product);
  Tensor out = product.out;
  const std::optional<Tensor> bias = product.bias.defined() ? std::optional(product.bias) : std::nullopt;
  at::_scaled_mm_out(out, product.left.values, product.right.values.t(), product.left.scales.view({out.size(0), 1}),
                     product.right.scales.view({1, out.size(1)}), bias, /*scale_result=*/std::nullopt, at::kBFloat16,
                     product.sums_quickly);
}

}  // namespace longhaul::kernels::nvidia
