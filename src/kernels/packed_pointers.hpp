#pragma once

#include "longhaul/base/arithmetic.hpp"
#include "longhaul/base/error.hpp"
#include "longhaul/kernels/packed.hpp"

#include "kernels/packed_values.hpp"

namespace longhaul::kernels {

// For expanding to `out`. The loops trust the pointers, so each tensor is checked here.
inline PackedValues pointers_of(const Packed& packed, const Tensor& out) {
  const auto checked = [&](const Tensor& tensor, int64_t count) {
    if (tensor.is_contiguous() && tensor.numel() == count && tensor.device() == out.device()) return tensor;
    fail("expand needs ", count, " contiguous values on ", out.device(), ", but got ", tensor.sizes(), " on ",
         tensor.device());
  };
  const int64_t count = checked(out, out.numel()).numel();
  const auto per = [&](int shift) { return divide_up(count, int64_t{1} << shift); };
  const bool halves = packed.has_half_bytes(), is_coded = packed.has_coded_scales();
  const Tensor scales = checked(packed.scales, per(packed.group_shift));
  return {.codes = checked(packed.codes, per(halves ? 1 : 0)).data_ptr<uint8_t>(),
          .levels = checked(packed.levels, halves ? 16 : 256).data_ptr<float>(),
          .scales = is_coded ? nullptr : scales.data_ptr<float>(),
          .scale_codes = is_coded ? scales.data_ptr<uint8_t>() : nullptr,
          .scale_levels = is_coded ? checked(packed.scale_levels, 256).data_ptr<float>() : nullptr,
          .runs = is_coded ? checked(packed.runs, 2 * per(packed.run_shift)).data_ptr<float>() : nullptr,
          .group_shift = packed.group_shift,
          .run_shift = packed.run_shift,
          .has_half_bytes = halves};
}

}  // namespace longhaul::kernels
