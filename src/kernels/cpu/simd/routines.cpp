#include "kernels/cpu/simd/routines.hpp"

#include <sys/mman.h>

#include <cstdlib>
#include <memory>
#include <new>

#include "longhaul/base/arithmetic.hpp"

namespace longhaul::kernels::simd {

void Progress::reach(int64_t point) {
  point_ = static_cast<int32_t>(point);
  point_.notify_all();
}

void Progress::wait_for(int64_t point) const {
  for (int32_t reached = point_; reached < point; reached = point_) point_.wait(reached);
}

const std::vector<const Routines*>& usable_routines() {
  static const std::vector<const Routines*> usable = [] {
    std::vector<const Routines*> found;
#ifdef __x86_64__
    const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    if (has_avx2 && __builtin_cpu_supports("avx512f")) found.push_back(&kAvx512);
    if (has_avx2) found.push_back(&kAvx2);
#endif
    found.push_back(&kPortable);
    return found;
  }();
  return usable;
}

// On a huge page, addresses that are meant to spread over the second-level cache do so.
float* scratch(int64_t values) {
  constexpr int64_t kHugePage = 2 << 20;
  thread_local std::unique_ptr<void, decltype([](void* data) { std::free(data); })> memory;
  thread_local int64_t held = 0;
  if (const int64_t bytes = round_up(values * int64_t{sizeof(float)}, kHugePage); bytes > held) {
    void* larger = std::aligned_alloc(kHugePage, bytes);
    if (larger == nullptr) throw std::bad_alloc();
    madvise(larger, bytes, MADV_HUGEPAGE);
    memory.reset(larger);
    held = bytes;
  }
  return static_cast<float*>(memory.get());
}

}  // namespace longhaul::kernels::simd
