// The shape of the AVX-512 routines, compiled for any CPU.
#include "kernels/cpu/simd/avx512.hpp"
#include "kernels/cpu/simd/instantiate.hpp"

namespace longhaul::kernels::simd {
namespace {

struct Emulated : SixteenLanes {};

}  // namespace

extern const Routines kSixteenLanes = routines_for<Emulated>("sixteen lanes");

}  // namespace longhaul::kernels::simd
