#include <algorithm>

#include "kernels/cpu/expand_loops.hpp"
#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/profiled.hpp"
#include "kernels/cpu/rows.hpp"
#include "kernels/packed_pointers.hpp"

namespace longhaul::kernels {

void CpuKernels::expand(const Packed& packed, const Tensor& out) const {
  const Profiled profiled(__func__);
  if (!is_float(out) && out.scalar_type() != at::kBFloat16) return ReferenceKernels::expand(packed, out);
  constexpr int64_t kPieceValues = 1024;
  constexpr size_t kCachedBytes = size_t{16} << 20U;  // more would have left the cache by the time that it is used
  const PackedValues values = pointers_of(packed, out);
  const int64_t count = out.numel();
  const auto expand_to = [&](auto* to) {
    loops::in_parallel(divide_up(count, kPieceValues), kPieceValues, [&](int64_t begin, int64_t end) {
      loops::expand(values, begin * kPieceValues, std::min(count, end * kPieceValues), out.nbytes() > kCachedBytes, to);
    });
  };
  is_float(out) ? expand_to(out.data_ptr<float>()) : expand_to(static_cast<uint16_t*>(out.data_ptr()));
}

}  // namespace longhaul::kernels
