#pragma once

#include <array>
#include <cstdint>
#include <functional>

// Vectorised float32 loops over one row of n values. The instruction set is chosen at run time.
namespace longhaul::kernels::loops {

// Runs body(begin, end) over [0, count) on ATen's threads, where `cost` values an item make that worthwhile.
void in_parallel(int64_t count, int64_t cost, const std::function<void(int64_t, int64_t)>& body);
void use_threads(int threads);

void add(int64_t n, const float* a, const float* b, float* out);
void rescale(int64_t n, float factor, float* values);
void rms_norm(int64_t n, const float* values, const float* weight, float epsilon, float* out);

// `grad_values` may be `grad`. `grad_weight` is added to, unless it is null.
void rms_norm_backward(int64_t n, const float* grad, const float* values, const float* weight, float epsilon,
                       float* grad_values, float* grad_weight);

void layer_norm(int64_t n, const float* values, const float* weight, const float* bias, float epsilon, float* out);

// `grad_affine` [2,n], the gradients of the weight and the bias, is added to, unless it is null.
void layer_norm_backward(int64_t n, const float* grad, const float* values, const float* weight, float epsilon,
                         float* grad_values, float* grad_affine);

void gelu(int64_t n, const float* values, float* out);      // by its tanh formula
void gelu_backward(int64_t n, float* grad, float* values);  // `values` become their GELU

// Turns pairs (i, i + half) by the angle times `direction`, 1 or -1. `out` may be `values`.
void rotate(int64_t half, const float* values, const float* cos, const float* sin, float direction, float* out);

float dot(int64_t n, const float* a, const float* b);
void add_product(int64_t n, const float* a, const float* b, float* sum);

// out = the sum of a[i] * b[i] over four pairs of rows, in one pass.
using FourRows = std::array<const float*, 4>;
void sum_four_products(int64_t n, const FourRows& a, const FourRows& b, float* out);

void silu(int64_t n, const float* values, float* out);  // `out` may be `values`
void silu_backward(int64_t n, const float* values, float* grad);
void swiglu(int64_t n, const float* gate, const float* up, float* out);
void swiglu_backward(int64_t n, float* grad, float* gate, float* up);
void geglu(int64_t n, const float* gate, const float* up, float* out);
void geglu_backward(int64_t n, float* grad, float* gate, float* up);
void clamped_glu(int64_t n, const float* gate, const float* up, float* out);
void clamped_glu_backward(int64_t n, float* grad, float* gate, float* up);

// The values that dropout keeps, and zeros for the rest.
struct DropoutRow {
  uint64_t key;
  uint32_t first_column, threshold;
};
void copy_kept(int64_t n, const float* values, DropoutRow row, float* out);
void copy_kept_halves(int64_t n, const uint16_t* values, DropoutRow row, uint16_t* out);  // bfloat16
void add_kept(int64_t n, const float* values, DropoutRow row, float* sum);

int64_t index_of_largest(int64_t n, const float* values);
double sum_of_exp(int64_t n, const float* values, float shift);  // of exp(value - shift)
double sum_of_squares(int64_t n, const float* values);

// scale * exp(value - shift). `out` may be `values`.
void scaled_exp(int64_t n, const float* values, float shift, float scale, float* out);

void soft_cap(int64_t n, const float* values, float cap, float* out);  // cap * tanh(value / cap)

// Turns the gradient of soft_cap's result, `capped`, into that of its input.
void soft_cap_backward(int64_t n, const float* capped, float cap, float* grad);

struct AdamFactors {
  float gradient_scale, first_rate, beta2, second_rate, inverse_root_correction, epsilon, step_size, shrink;
};
void adamw(int64_t n, const float* gradient, AdamFactors factors, float* master, float* first, float* second);

}  // namespace longhaul::kernels::loops
