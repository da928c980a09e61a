#pragma once

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/randn.h>

#include <string>
#include <vector>

#include "longhaul/kernels/compare.hpp"

// The two ends of a comparison.
namespace longhaul::kernels {

// Draws the same values each time it is made.
class Draws {
 public:
  Draws(at::Device place, at::ScalarType type) : place_(place), type_(type) {}

  at::Device place() const { return place_; }
  Tensor normal(at::IntArrayRef shape) { return at::randn(shape, generator_).to(place_, type_); }
  Tensor wide_normal(at::IntArrayRef shape) { return at::randn(shape, generator_).to(place_, wide(type_)); }
  Tensor integers(int64_t count, int64_t low, int64_t high) {
    return at::randint(low, high, {count}, generator_, at::kLong).to(place_);
  }

 private:
  at::Generator generator_ = at::detail::createCPUGenerator(1);
  at::Device place_;
  at::ScalarType type_;
};

using Outputs = std::vector<Tensor>;

// `wanted` may be on another device.
Comparison compare_outputs(const std::string& kernel, at::ScalarType type, const Outputs& got, const Outputs& wanted);

}  // namespace longhaul::kernels
