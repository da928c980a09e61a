#include "kernels/cpu/loops.hpp"

#include <algorithm>
#include <cmath>

#include "kernels/clamped_gate.hpp"
#include "kernels/cpu/quick_math.hpp"
#include "kernels/dropout_mask.hpp"
#include "kernels/gelu.hpp"

namespace longhaul::kernels::loops {
namespace {

// GELU(x) = x * gelu_share(x). The tail becomes 0 before its products could be denormal. Vectors compute it for the
// values that do not take it too, so its argument is bounded; towers have many such values.
[[gnu::always_inline]] inline float gelu_share(float x) {
  constexpr float kTail = 7;
  const float share = sigmoid(gelu_argument(x < -kTail ? -kTail : x > kTail ? kTail : x));
  return x < -kTail ? 0 : share;
}

[[gnu::always_inline]] inline float inverse_rms(int64_t n, const float* values, float epsilon) {
  float squares = 0;
#pragma omp simd reduction(+ : squares)
  for (int64_t i = 0; i < n; ++i) squares += values[i] * values[i];
  return 1 / std::sqrt(squares / static_cast<float>(n) + epsilon);
}

struct Moments {
  float mean, inverse_deviation;
};

[[gnu::always_inline]] inline Moments moments_of(int64_t n, const float* values, float epsilon) {
  float sum = 0, squares = 0;
#pragma omp simd reduction(+ : sum)
  for (int64_t i = 0; i < n; ++i) sum += values[i];
  const float mean = sum / static_cast<float>(n);
#pragma omp simd reduction(+ : squares)
  for (int64_t i = 0; i < n; ++i) squares += (values[i] - mean) * (values[i] - mean);
  return {.mean = mean, .inverse_deviation = 1 / std::sqrt(squares / static_cast<float>(n) + epsilon)};
}

template <class Value>
[[gnu::always_inline]] inline Value kept(Value value, DropoutRow row, int64_t column) {
  return dropout_keeps(row.key, row.first_column + static_cast<uint32_t>(column), row.threshold) ? value : Value{};
}

}  // namespace

VECTORISED void add(int64_t n, const float* a, const float* b, float* out) {
#pragma omp simd
  for (int64_t i = 0; i < n; ++i) out[i] = a[i] + b[i];
}

VECTORISED void rescale(int64_t n, float factor, float* values) {
#pragma omp simd
  for (int64_t i = 0; i < n; ++i) values[i] *= factor;
}

VECTORISED void rms_norm(int64_t n, const float* values, const float* weight, float epsilon, float* out) {
  const float scale = inverse_rms(n, values, epsilon);
#pragma omp simd
  for (int64_t i = 0; i < n; ++i) out[i] = values[i] * scale * weight[i];
}

VECTORISED void rms_norm_backward(int64_t n, const float* grad, const float* values, const float* weight, float epsilon,
                                  float* grad_values, float* grad_weight) {
  const float scale = inverse_rms(n, values, epsilon);
  float projection = 0;
#pragma omp simd reduction(+ : projection)
  for (int64_t i = 0; i < n; ++i) projection += grad[i] * weight[i] * values[i];
  projection *= scale / static_cast<float>(n);
  if (grad_weight != nullptr) {
#pragma omp simd
    for (int64_t i = 0; i < n; ++i) grad_weight[i] += grad[i] * (values[i] * scale);
  }
#pragma omp simd
  for (int64_t i = 0; i < n; ++i) grad_values[i] = (grad[i] * weight[i] - values[i] * scale * projection) * scale;
}

VECTORISED void layer_norm(int64_t n, const float* values, const float* weight, const float* bias, float epsilon,
                           float* out) {
  const Moments moments = moments_of(n, values, epsilon);
  const float mean = moments.mean, scale = moments.inverse_deviation;
#pragma omp simd
  for (int64_t i = 0; i < n; ++i) out[i] = (values[i] - mean) * scale * weight[i] + bias[i];
}

VECTORISED void layer_norm_backward(int64_t n, const float* grad, const float* values, const float* weight,
                                    float epsilon, float* grad_values, float* grad_affine) {
  const Moments moments = moments_of(n, values, epsilon);
  const float mean = moments.mean, scale = moments.inverse_deviation;
  float offset = 0, projection = 0;
#pragma omp simd reduction(+ : offset, projection)
  for (int64_t i = 0; i < n; ++i) {
    offset += grad[i] * weight[i];
    projection += grad[i] * weight[i] * (values[i] - mean);
  }
  offset /= static_cast<float>(n);
  projection *= scale * scale / static_cast<float>(n);
  if (grad_affine != nullptr) {
#pragma omp simd
    for (int64_t i = 0; i < n; ++i) {
      grad_affine[i] += grad[i] * (values[i] - mean) * scale;
      grad_affine[n + i] += grad[i];
    }
  }
#pragma omp simd
  for (int64_t i = 0; i < n; ++i) {
    grad_values[i] = (grad[i] * weight[i] - offset - (values[i] - mean) * projection) * scale;
  }
}

VECTORISED void gelu(int64_t n, const float* values, float* out) {
#pragma omp simd
  for (int64_t i = 0; i < n; ++i) out[i] = values[i] * gelu_share(values[i]);
}

VECTORISED void gelu_backward(int64_t n, float* grad, float* values) {
#pragma omp simd
  for (int64_t i = 0; i < n; ++i) {
    const float open = gelu_share(values[i]), result = values[i] * open;
    grad[i] *= open + result * (1 - open) * gelu_argument_slope(values[i]);
    values[i] = result;
  }
}

VECTORISED void rotate(int64_t half, const float* values, const float* cos, const float* sin, float direction,
                       float* out) {
#pragma omp simd
  for (int64_t i = 0; i < half; ++i) {
    const float x = values[i], y = values[half + i], turned = sin[i] * direction;
    out[i] = x * cos[i] - y * turned;
    out[half + i] = y * cos[i] + x * turned;
  }
}

VECTORISED float dot(int64_t n, const float* a, const float* b) {
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int64_t i = 0; i < n; ++i) sum += a[i] * b[i];
  return sum;
}

VECTORISED void sum_four_products(int64_t n, const FourRows& a, const FourRows& b, float* out) {
  const float *a0 = a[0], *a1 = a[1], *a2 = a[2], *a3 = a[3], *b0 = b[0], *b1 = b[1], *b2 = b[2], *b3 = b[3];
#pragma omp simd
  for (int64_t i = 0; i < n; ++i) out[i] = a0[i] * b0[i] + a1[i] * b1[i] + a2[i] * b2[i] + a3[i] * b3[i];
}

VECTORISED void add_product(int64_t n, const float* a, const float* b, float* sum) {
#pragma omp simd
  for (int64_t i = 0; i < n; ++i) sum[i] += a[i] * b[i];
}

VECTORISED void silu(int64_t n, const float* values, float* out) {
#pragma omp simd
  for (int64_t i = 0; i < n; ++i) out[i] = values[i] * sigmoid(values[i]);
}

VECTORISED void silu_backward(int64_t n, const float* values, float* grad) {
#pragma omp simd
  for (int64_t i = 0; i < n; ++i) {
    const float share = sigmoid(values[i]);
    grad[i] *= share * (1 + values[i] * (1 - share));
  }
}

VECTORISED void swiglu(int64_t n, const float* gate, const float* up, float* out) {
#pragma omp simd
  for (int64_t i = 0; i < n; ++i) out[i] = gate[i] * sigmoid(gate[i]) * up[i];
}

VECTORISED void swiglu_backward(int64_t n, float* grad, float* gate, float* up) {
#pragma omp simd
  for (int64_t i = 0; i < n; ++i) {
    const float open = sigmoid(gate[i]), silu = gate[i] * open, upstream = grad[i], value = up[i];
    gate[i] = upstream * value * (open + silu * (1 - open));
    up[i] = upstream * silu;
    grad[i] = silu * value;
  }
}

VECTORISED void geglu(int64_t n, const float* gate, const float* up, float* out) {
#pragma omp simd
  for (int64_t i = 0; i < n; ++i) out[i] = gate[i] * gelu_share(gate[i]) * up[i];
}

VECTORISED void geglu_backward(int64_t n, float* grad, float* gate, float* up) {
#pragma omp simd
  for (int64_t i = 0; i < n; ++i) {
    const float open = gelu_share(gate[i]), gelu = gate[i] * open, upstream = grad[i], value = up[i];
    gate[i] = upstream * value * (open + gelu * (1 - open) * gelu_argument_slope(gate[i]));
    up[i] = upstream * gelu;
    grad[i] = gelu * value;
  }
}

VECTORISED void clamped_glu(int64_t n, const float* gate, const float* up, float* out) {
#pragma omp simd
  for (int64_t i = 0; i < n; ++i) {
    const float input = clamped_gate(gate[i]);
    out[i] = input * sigmoid(static_cast<float>(kClampedSlope) * input) * clamped_up(up[i]);
  }
}

VECTORISED void clamped_glu_backward(int64_t n, float* grad, float* gate, float* up) {
  constexpr auto kSlope = static_cast<float>(kClampedSlope);
#pragma omp simd
  for (int64_t i = 0; i < n; ++i) {
    const float input = clamped_gate(gate[i]), value = clamped_up(up[i]), upstream = grad[i];
    const float open = sigmoid(kSlope * input), active = input * open;
    gate[i] = is_gate_clamped(gate[i]) ? 0 : upstream * value * (open + active * (1 - open) * kSlope);
    up[i] = is_up_clamped(up[i]) ? 0 : upstream * active;
    grad[i] = active * value;
  }
}

VECTORISED void copy_kept(int64_t n, const float* values, DropoutRow row, float* out) {
#pragma omp simd
  for (int64_t i = 0; i < n; ++i) out[i] = kept(values[i], row, i);
}

VECTORISED void copy_kept_halves(int64_t n, const uint16_t* values, DropoutRow row, uint16_t* out) {
#pragma omp simd
  for (int64_t i = 0; i < n; ++i) out[i] = kept(values[i], row, i);
}

VECTORISED void add_kept(int64_t n, const float* values, DropoutRow row, float* sum) {
#pragma omp simd
  for (int64_t i = 0; i < n; ++i) sum[i] += kept(values[i], row, i);
}

VECTORISED int64_t index_of_largest(int64_t n, const float* values) {
  constexpr int64_t kBlock = 512;  // find the first block with the largest value, then search only that one
  float best = values[0];
  int64_t best_begin = 0;
  for (int64_t begin = 0; begin < n; begin += kBlock) {
    const int64_t end = std::min(n, begin + kBlock);
    float largest = best;
#pragma omp simd reduction(max : largest)
    for (int64_t i = begin; i < end; ++i) largest = values[i] > largest ? values[i] : largest;
    if (largest > best) {
      best = largest;
      best_begin = begin;
    }
  }
  return std::max_element(values + best_begin, values + std::min(n, best_begin + kBlock)) - values;
}

VECTORISED double sum_of_exp(int64_t n, const float* values, float shift) {
  constexpr int64_t kBlock = 1024;  // short enough for float32 sums
  double total = 0;
  for (int64_t begin = 0; begin < n; begin += kBlock) {
    const int64_t end = std::min(n, begin + kBlock);
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = begin; i < end; ++i) sum += quick_exp(values[i] - shift);
    total += sum;
  }
  return total;
}

VECTORISED void scaled_exp(int64_t n, const float* values, float shift, float scale, float* out) {
#pragma omp simd
  for (int64_t i = 0; i < n; ++i) out[i] = scale * quick_exp(values[i] - shift);
}

VECTORISED double sum_of_squares(int64_t n, const float* values) {
  double sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int64_t i = 0; i < n; ++i) sum += static_cast<double>(values[i]) * values[i];
  return sum;
}

VECTORISED void soft_cap(int64_t n, const float* values, float cap, float* out) {
  const float inverse = 1 / cap;
#pragma omp simd
  for (int64_t i = 0; i < n; ++i) out[i] = cap * quick_tanh(values[i] * inverse);
}

VECTORISED void soft_cap_backward(int64_t n, const float* capped, float cap, float* grad) {
  const float inverse = 1 / cap;
#pragma omp simd
  for (int64_t i = 0; i < n; ++i) grad[i] *= 1 - (capped[i] * inverse) * (capped[i] * inverse);
}

VECTORISED void adamw(int64_t n, const float* gradient, AdamFactors factors, float* master, float* first,
                      float* second) {
#pragma omp simd
  for (int64_t i = 0; i < n; ++i) {
    const float grad = gradient[i] * factors.gradient_scale;
    first[i] += (grad - first[i]) * factors.first_rate;
    second[i] = second[i] * factors.beta2 + grad * grad * factors.second_rate;
    const float denominator = std::sqrt(second[i]) * factors.inverse_root_correction + factors.epsilon;
    master[i] = master[i] * factors.shrink - factors.step_size * first[i] / denominator;
  }
}

}  // namespace longhaul::kernels::loops
