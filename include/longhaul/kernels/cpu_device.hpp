#pragma once

#include "longhaul/kernels/device.hpp"

namespace longhaul::kernels {

// Computes at once, so copies and waits are trivial.
class CpuDevice : public Device {
 public:
  explicit CpuDevice(int threads);

  at::Device place() const override { return at::kCPU; }
  std::string name() const override;
  const Kernels& kernels() const override;
  Tensor host_buffer(at::IntArrayRef shape, at::ScalarType type) const override;
  Tensor upload(const Tensor& host) const override { return host; }
  Pending copy(const Tensor& to, const Tensor& from) const override;
  void synchronize(const std::function<void()>& check) const override { check(); }
  std::function<double()> mark() const override;
  void begin_range(const char*) const override {}
  void end_range() const override {}
  int64_t total_bytes() const override { return 0; }
  int64_t peak_bytes() const override;
  double peak_flops(at::ScalarType) const override { return 0; }

 private:
  int threads_;
};

}  // namespace longhaul::kernels
