#pragma once

// gpt-oss's activation: with g = clamped_gate(gate), it is g * sigmoid(kClampedSlope * g) * clamped_up(up). A value
// that was clamped has no gradient, and NaN stays NaN. For the host and the GPU alike.
namespace longhaul::kernels {

constexpr float kClampedLimit = 7;
constexpr double kClampedSlope = 1.702;

[[gnu::always_inline]] constexpr float clamped_gate(float gate) { return gate > kClampedLimit ? kClampedLimit : gate; }

[[gnu::always_inline]] constexpr float clamped_up(float up) {
  return (up < -kClampedLimit ? -kClampedLimit : clamped_gate(up)) + 1;
}

[[gnu::always_inline]] constexpr bool is_gate_clamped(float gate) { return gate > kClampedLimit; }
[[gnu::always_inline]] constexpr bool is_up_clamped(float up) { return up > kClampedLimit || up < -kClampedLimit; }

}  // namespace longhaul::kernels
