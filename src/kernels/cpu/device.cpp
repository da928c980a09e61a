#include <ATen/ops/empty.h>

#include "longhaul/base/stopwatch.hpp"
#include "longhaul/base/text.hpp"
#include "longhaul/kernels/cpu_device.hpp"

#include "kernels/cpu/arena.hpp"
#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/loops.hpp"

namespace longhaul::kernels {

CpuDevice::CpuDevice(int threads) : threads_(threads) {
  arena::install();
  loops::use_threads(threads);
}

std::string CpuDevice::name() const { return str("CPU (", counted(threads_, "thread"), ")"); }

const Kernels& CpuDevice::kernels() const {
  static const CpuKernels shared;
  return shared;
}

Tensor CpuDevice::host_buffer(at::IntArrayRef shape, at::ScalarType type) const { return at::empty(shape, type); }

Pending CpuDevice::copy(const Tensor& to, const Tensor& from) const {
  to.copy_(from);
  return {};
}

std::function<double()> CpuDevice::mark() const {
  static const Stopwatch clock;
  return [now = clock.seconds()] { return now; };
}

int64_t CpuDevice::peak_bytes() const { return arena::peak_bytes(); }

}  // namespace longhaul::kernels
