#pragma once

#include <cstdint>

#include "kernels/cuda/launches.hpp"

namespace longhaul::kernels::nvidia {

// Finds the scale of each row of a matrix [rows,columns], divides by it, clamps and casts. See launches.hpp.
struct ToFp8 {
  Element element;
  int64_t rows, columns;
  Heads source;     // the matrix, or its transpose
  bool transposed;  // which of them
  bool e5m2;        // if not, e4m3
  int64_t padded_rows, padded_columns;
  uint8_t* values;
  float* scales;
};
void enqueue(const Queue& queue, const ToFp8& job);

}  // namespace longhaul::kernels::nvidia
