#pragma once

#include <ATen/core/Tensor.h>
#include <gmock/gmock.h>

#include <string>

#include "longhaul/kernels/device.hpp"

namespace longhaul::test {

// Null where there is none, and then `why_not` says why.
const kernels::Device* real_gpu(std::string& why_not);

// From here on, new CPU tensors start as NaNs between margins of NaNs, and one whose margin was written aborts the
// program when it is freed. Those of a GiB or more are instead zeros that take memory only where they are touched.
void guard_cpu_tensors();

// A test of the CUDA kernels that runs once on the "host" and once on a "gpu", if there is one.
class OnEachBackend : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override;

  at::Tensor normal(at::IntArrayRef shape, at::ScalarType type) const;

  const kernels::Kernels* kernels = nullptr;
  at::Device place = at::kCPU;
};

#define ON_EACH_BACKEND(suite) \
  INSTANTIATE_TEST_SUITE_P(On, suite, testing::Values("host", "gpu"), [](const auto& named) { return named.param; })

// The same values, one element past a 16-byte boundary.
at::Tensor misaligned(const at::Tensor& tensor);

// Each element to within `tolerance` of its own size plus the average size.
testing::AssertionResult close(const at::Tensor& got, const at::Tensor& wanted, double tolerance);

}  // namespace longhaul::test
