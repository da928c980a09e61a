#pragma once

// GELU's tanh formula, x/2 * (1 + tanh(sqrt(2/pi) * (x + 0.044715 x^3))), equals x * sigmoid(gelu_argument(x)).
// For the host and the GPU alike.
namespace longhaul::kernels {

constexpr double kGeluLinear = 1.5957691216057308;  // 2 * sqrt(2/pi)
constexpr double kGeluCubic = kGeluLinear * 0.044715;

[[gnu::always_inline]] constexpr float gelu_argument(float x) {
  return x * (static_cast<float>(kGeluLinear) + static_cast<float>(kGeluCubic) * x * x);
}

[[gnu::always_inline]] constexpr float gelu_argument_slope(float x) {
  return static_cast<float>(kGeluLinear) + static_cast<float>(3 * kGeluCubic) * x * x;
}

}  // namespace longhaul::kernels
