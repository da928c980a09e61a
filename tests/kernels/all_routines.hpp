#pragma once

#include <vector>

#include "kernels/cpu/simd/routines.hpp"

namespace longhaul::kernels {
namespace simd {
extern const Routines kSixteenLanes;
}  // namespace simd

inline std::vector<const simd::Routines*> all_routines() {
  std::vector<const simd::Routines*> all = simd::usable_routines();
  all.push_back(&simd::kSixteenLanes);
  return all;
}

}  // namespace longhaul::kernels
