#include "kernels/cpu/expand_loops.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <functional>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace longhaul::kernels::loops {
namespace {

// bfloat16 takes the nearest, and of two the even one.
void store(float value, float* to) { *to = value; }
void store(float value, uint16_t* to) {
  const auto bits = std::bit_cast<uint32_t>(value);
  *to = static_cast<uint16_t>((bits + 0x7fffU + ((bits >> 16U) & 1U)) >> 16U);
}

int64_t end_of_group(const PackedValues& packed, int64_t index) {
  return ((index >> packed.group_shift) + 1) << packed.group_shift;
}

#ifdef __x86_64__

constexpr int kLaneShift = 3, kLanes = 1 << kLaneShift;

template <bool kStreams>
[[gnu::target("avx2"), gnu::always_inline]] inline void store_lanes(__m256 values, float* to) {
  kStreams ? _mm256_stream_ps(to, values) : _mm256_storeu_ps(to, values);
}

template <bool kStreams>
[[gnu::target("avx2"), gnu::always_inline]] inline void store_lanes(__m256 values, uint16_t* to) {
  const __m256i bits = _mm256_castps_si256(values);
  const __m256i odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
  const __m256i wide = _mm256_srli_epi32(_mm256_add_epi32(_mm256_add_epi32(bits, odd), _mm256_set1_epi32(0x7fff)), 16);
  const __m128i narrow = _mm_packus_epi32(_mm256_castsi256_si128(wide), _mm256_extracti128_si256(wide, 1));
  auto* const place = reinterpret_cast<__m128i*>(to);
  kStreams ? _mm_stream_si128(place, narrow) : _mm_storeu_si128(place, narrow);
}

// Sixteen levels are two registers. A code's low three bits pick from each, and its fourth between them.
[[gnu::target("avx2"), gnu::always_inline]] inline __m256 levels_of_half_bytes(const uint8_t* codes, __m256 low,
                                                                               __m256 high) {
  int32_t word = 0;
  std::memcpy(&word, codes, sizeof word);
  const __m256i picks = _mm256_srlv_epi32(_mm256_set1_epi32(word), _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28));
  return _mm256_blendv_ps(_mm256_permutevar8x32_ps(low, picks), _mm256_permutevar8x32_ps(high, picks),
                          _mm256_castsi256_ps(_mm256_slli_epi32(picks, 28)));
}

// Not a gather: among streamed stores, that took twenty times as long on one CPU.
[[gnu::target("avx2"), gnu::always_inline]] inline __m256 levels_of_bytes(const uint8_t* codes, const float* levels) {
  return _mm256_setr_ps(levels[codes[0]], levels[codes[1]], levels[codes[2]], levels[codes[3]], levels[codes[4]],
                        levels[codes[5]], levels[codes[6]], levels[codes[7]]);
}

// Both ends are multiples of kLanes, and so is a group. `packed` is a copy, which no store can be feared to change.
template <bool kStreams, class Out>
[[gnu::target("avx2")]] void expand_lanes(const PackedValues packed, int64_t index, int64_t end, Out* out) {
  const __m256 low = _mm256_loadu_ps(packed.levels), high = _mm256_loadu_ps(packed.levels + kLanes);
  while (index < end) {
    const __m256 scale = _mm256_set1_ps(packed.scale_at(index, std::multiplies()));
    const int64_t stop = std::min(end, end_of_group(packed, index));
    if (packed.has_half_bytes) {
      const __m256 scaled_low = _mm256_mul_ps(low, scale), scaled_high = _mm256_mul_ps(high, scale);
      for (; index < stop; index += kLanes) {
        store_lanes<kStreams>(levels_of_half_bytes(packed.codes + (index >> 1), scaled_low, scaled_high), out + index);
      }
    } else {
      for (; index < stop; index += kLanes) {
        store_lanes<kStreams>(_mm256_mul_ps(levels_of_bytes(packed.codes + index, packed.levels), scale), out + index);
      }
    }
  }
  if (kStreams) _mm_sfence();
}

#endif

template <class Out>
void expand_to(const PackedValues& packed, int64_t index, int64_t end, [[maybe_unused]] bool streams, Out* out) {
#ifdef __x86_64__
  if (packed.group_shift >= kLaneShift && __builtin_cpu_supports("avx2")) {
    const int64_t whole = end / kLanes * kLanes;
    const bool is_aligned = reinterpret_cast<uintptr_t>(out) % (kLanes * sizeof(Out)) == 0;
    (streams && is_aligned ? expand_lanes<true, Out> : expand_lanes<false, Out>)(packed, index, whole, out);
    index = whole;
  }
#endif
  while (index < end) {
    const float scale = packed.scale_at(index, std::multiplies());
    for (const int64_t stop = std::min(end, end_of_group(packed, index)); index < stop; ++index) {
      store(packed.levels[packed.code_at(index)] * scale, out + index);
    }
  }
}

}  // namespace

void expand(const PackedValues& packed, int64_t begin, int64_t end, bool streams, float* out) {
  expand_to(packed, begin, end, streams, out);
}

void expand(const PackedValues& packed, int64_t begin, int64_t end, bool streams, uint16_t* out) {
  expand_to(packed, begin, end, streams, out);
}

}  // namespace longhaul::kernels::loops
