#pragma once

#include "longhaul/kernels/kernels.hpp"

namespace longhaul::kernels {

// Folds the same queries' attention over further keys into `total`, whose `out` may be wider than the part's.
// A total over no keys yet has zeros for `out` and -inf for `lse`.
inline void merge_attended(const Attended& total, const Attended& part) {
  const at::ScalarType type = total.out.scalar_type();
  const Tensor share = part.lse.sub(total.lse).sigmoid_().to(type);  // [H,T]
  total.out.lerp_(part.out.to(type), share.t().unsqueeze(2));
  total.lse.copy_(total.lse.logaddexp(part.lse));
}

}  // namespace longhaul::kernels
