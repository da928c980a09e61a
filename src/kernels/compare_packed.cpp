#include "longhaul/base/arithmetic.hpp"
#include "longhaul/kernels/packed.hpp"
#include "longhaul/kernels/reference.hpp"

#include "kernels/compared.hpp"

namespace longhaul::kernels {
namespace {

// Values, where they start in their buffer, and the shift of a group: whole vectors, a tail, and no alignment.
struct PackedCase {
  int64_t count = 0, first = 0;
  int group_shift = 0;
};

Outputs expand_all(const Kernels& kernels, at::Device place, at::ScalarType type) {
  Draws draw(place, at::kFloat);
  const auto bytes = [&](int64_t count) { return draw.integers(count, 0, 256).to(at::kByte); };
  Outputs outputs;
  for (const auto& [count, first, shift] :
       {PackedCase{.count = 1536, .group_shift = 6}, PackedCase{.count = 331, .group_shift = 3},
        PackedCase{.count = 200, .first = 3, .group_shift = 5}, PackedCase{.count = 48}}) {
    for (const int64_t levels : {16, 256}) {
      for (const bool has_coded_scales : {false, true}) {
        const int64_t groups = divide_up(count, int64_t{1} << shift);
        Packed packed{.codes = bytes(levels == 16 ? divide_up(count, 2) : count),
                      .levels = draw.normal({levels}),
                      .scales = has_coded_scales ? bytes(groups) : draw.normal({groups}),
                      .group_shift = shift,
                      .run_shift = shift + 2};
        if (has_coded_scales) {
          packed.scale_levels = draw.normal({256});
          packed.runs = draw.normal({divide_up(groups, 4), 2});
        }
        const Tensor buffer = packed.levels.new_zeros({first + count + 8}, type);
        kernels.expand(packed, buffer.narrow(0, first, count));
        outputs.push_back(buffer);
      }
    }
  }
  return outputs;
}

}  // namespace

Comparison compare_expansion(const Kernels& kernels, at::Device place, at::ScalarType type) {
  const Outputs got = expand_all(kernels, place, type), wanted = expand_all(ReferenceKernels(), place, type);
  Comparison comparison = compare_outputs("quantized weights", type, got, wanted);
  comparison.tolerance = 0;  // no sum is taken, so every device rounds alike
  return comparison;
}

}  // namespace longhaul::kernels
