#pragma once

#include <cstdint>

#include "longhaul/base/random.hpp"

// Which values dropout keeps. Runs resume on it, so it must never change. Only 32-bit arithmetic is done for each
// value, which vectorises.
namespace longhaul::kernels {

constexpr uint64_t dropout_row_key(int64_t token_key, uint64_t module_key) {
  return scramble(static_cast<uint64_t>(token_key) + module_key);
}

constexpr uint32_t dropout_threshold(double probability) { return static_cast<uint32_t>(probability * 0x1p32); }

constexpr bool dropout_keeps(uint64_t row_key, uint32_t column, uint32_t threshold) {
  uint32_t bits = static_cast<uint32_t>(row_key) + column * 0x9e3779b9U;
  bits = ((bits ^ (bits >> 16U)) * 0x7feb352dU) ^ static_cast<uint32_t>(row_key >> 32U);
  bits = (bits ^ (bits >> 15U)) * 0x846ca68bU;
  return (bits ^ (bits >> 16U)) >= threshold;
}

}  // namespace longhaul::kernels
