#pragma once

#include "longhaul/kernels/kernels.hpp"

// Products of 8-bit matrices that have one scale a row. A scale is a power of two, so it changes no value's rounding,
// unless that is some 2^14 times smaller than the largest of its row. Cutting a row among tensor ranks therefore leaves
// its values as they are.
namespace longhaul::kernels {

constexpr int64_t kFp8Multiple = 16;  // of a GPU's inner size, and of its result's width

// A matrix [R,C], padded with zeros: row r is values[r] * scales[r].
struct Fp8Rows {
  Tensor values;  // at least R rows of C rounded up to kFp8Multiple; e4m3fn or e5m2
  Tensor scales;  // one for each of those rows, float32; infinite where the row is not finite
};

// out [M,N] becomes left [M,K] times the transpose of right [N,K], plus the bias.
struct Fp8Product {
  Tensor out;  // bfloat16
  Fp8Rows left, right;
  Tensor bias;                // [N] bfloat16, or undefined
  bool sums_quickly = false;  // lets a GPU keep fewer bits of its partial sums
};

struct Fp8Options {
  at::ScalarType left_type = at::kFloat8_e4m3fn;  // the right side is always of this one
  Tensor bias;
  bool add = false, sums_quickly = false;
};

// As Kernels::multiply, for any sizes, with a scale for each row of `left` and each column of `right`. The product is
// rounded to bfloat16, whatever the type of `out`.
void multiply_in_fp8(const Kernels& kernels, const Tensor& out, const Tensor& left, const Tensor& right,
                     const Fp8Options& options);

// Fails on whatever a GPU's product would refuse or misread.
void check_fp8_product(const Fp8Product& product);

}  // namespace longhaul::kernels
