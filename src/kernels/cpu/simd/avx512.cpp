#include "kernels/cpu/simd/avx512.hpp"

#include "kernels/cpu/simd/instantiate.hpp"

namespace longhaul::kernels::simd {
namespace {

struct Avx512 : SixteenLanes {};

}  // namespace

constinit const Routines kAvx512 = routines_for<Avx512>("AVX-512");

}  // namespace longhaul::kernels::simd
