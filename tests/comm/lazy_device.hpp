#pragma once

#include <ATen/ops/full.h>

#include <utility>
#include <vector>

#include "longhaul/base/error.hpp"
#include "longhaul/kernels/device.hpp"

namespace longhaul::test {

// Host memory that copies as late as a GPU may: a copy happens only once it was waited for and the host synchronizes.
class LazyDevice final : public kernels::Device {
 public:
  at::Device place() const override { return at::kCPU; }
  std::string name() const override { return "lazy"; }
  const kernels::Kernels& kernels() const override { fail("a transport needs no kernels"); }

  at::Tensor host_buffer(at::IntArrayRef shape, at::ScalarType type) const override {
    return at::full(shape, 99, type);
  }
  at::Tensor upload(const at::Tensor& host) const override { return host; }

  kernels::Pending copy(const at::Tensor& to, const at::Tensor& from) const override {
    if (to.sizes() != from.sizes() || to.scalar_type() != from.scalar_type()) fail("a copy between unlike tensors");
    return kernels::Pending([this, to, from] { awaited_.emplace_back(to, from); });
  }

  void synchronize(const std::function<void()>& check) const override {
    for (const auto& [to, from] : std::exchange(awaited_, {})) to.copy_(from);
    check();
  }

  std::function<double()> mark() const override { fail("a transport needs no clock"); }
  void begin_range(const char* /*name*/) const override {}
  void end_range() const override {}
  int64_t total_bytes() const override { return 0; }
  int64_t peak_bytes() const override { return 0; }
  double peak_flops(at::ScalarType /*type*/) const override { return 0; }

 private:
  mutable std::vector<std::pair<at::Tensor, at::Tensor>> awaited_;
};

}  // namespace longhaul::test
