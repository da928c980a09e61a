#include "kernels/cpu/simd/instantiate.hpp"

namespace longhaul::kernels::simd {
namespace {

struct Avx2 {
  using Floats = float __attribute__((vector_size(32)));
  using Ints = int32_t __attribute__((vector_size(32)));
  static constexpr int kRows = 4, kAcross = 3;
};

}  // namespace

constinit const Routines kAvx2 = routines_for<Avx2>("AVX2");

}  // namespace longhaul::kernels::simd
