#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

// The loader chooses a clone before the thread sanitizer has started, which crashes it.
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define VECTORISED __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#else
#define VECTORISED
#endif

// Functions for the bodies of vectorised loops.
namespace longhaul::kernels::loops {

// exp(x) to about one unit in the last place, in a form that vectorises. NaN stays NaN. Below -69 it gives 0, so that
// its products do not become denormal, which is slow.
[[gnu::always_inline]] inline float quick_exp(float x) {
  constexpr float kRounder = 12582912;  // 1.5 * 2^23: adding it leaves an integer in the low bits
  const float bounded = x > 88 ? 88 : x;
  const float shifted = bounded * 1.44269504F + kRounder, power = shifted - kRounder;
  const float r = bounded - power * 0.693359375F + power * 2.12194440e-4F;  // ln 2 in two parts
  const float series =
      1 +
      r * (1 + r * (1 / 2.F + r * (1 / 6.F + r * (1 / 24.F + r * (1 / 120.F + r * (1 / 720.F + r * (1 / 5040.F)))))));
  const float result = series * std::bit_cast<float>((std::bit_cast<uint32_t>(shifted) + 127U) << 23U);
  return x < -69 ? 0 : result;
}

[[gnu::always_inline]] inline float sigmoid(float x) { return 1 / (1 + quick_exp(-x)); }

// Near 0 the quotient would lose digits, so the Taylor series takes over.
[[gnu::always_inline]] inline float quick_tanh(float x) {
  const float square = x * x, decay = quick_exp(-2 * std::abs(x));
  const float series = 1 + square * (-1 / 3.F + square * (2 / 15.F + square * (-17 / 315.F + square * (62 / 2835.F))));
  return square < 1 / 16.F ? x * series : std::copysign((1 - decay) / (1 + decay), x);
}

// log(x) of a positive, normal x. With x = m 2^e and m near 1, log(m) = 2 atanh(s) for s = (m - 1) / (m + 1).
[[gnu::always_inline]] inline float quick_log(float x) {
  constexpr int32_t kLeast = std::bit_cast<int32_t>(0.70710678F);  // so |s| < 0.172, and the series' next term is 1e-9
  const int32_t bits = std::bit_cast<int32_t>(x), power = (bits - kLeast) >> 23;
  const auto m = std::bit_cast<float>(bits - (power << 23));
  const float s = (m - 1) / (m + 1), square = s * s;
  const float series = 1 + square * (1 / 3.F + square * (1 / 5.F + square * (1 / 7.F + square * (1 / 9.F))));
  return static_cast<float>(power) * 0.693147181F + 2 * s * series;
}

}  // namespace longhaul::kernels::loops
