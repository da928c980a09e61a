#include "kernels/cpu/simd/instantiate.hpp"

namespace longhaul::kernels::simd {
namespace {

struct Portable {
  using Floats = float __attribute__((vector_size(16)));
  using Ints = int32_t __attribute__((vector_size(16)));
  static constexpr int kRows = 6, kAcross = 2;
};

}  // namespace

constinit const Routines kPortable = routines_for<Portable>("portable");

}  // namespace longhaul::kernels::simd
