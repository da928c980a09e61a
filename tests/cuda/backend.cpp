#include "cuda/backend.hpp"

#include <ATen/Context.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/randn.h>
#include <c10/core/CPUAllocator.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <new>

#include "longhaul/base/arithmetic.hpp"
#include "longhaul/base/error.hpp"

#include "cuda/emulated.hpp"
#include "support/refusal.hpp"

namespace longhaul::test {
namespace {

class Guarded {
 public:
  explicit Guarded(size_t bytes) : bytes_(bytes) {
    if (sparse()) {
      void* mapped = mmap(nullptr, whole(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
      if (mapped == MAP_FAILED) throw std::bad_alloc();
      start_ = static_cast<char*>(mapped);
    } else {
      start_ = static_cast<char*>(std::aligned_alloc(64, whole()));
      std::memset(start_, kPoison, whole());
    }
    std::memset(start_, kPoison, kMargin);
    std::memset(data() + bytes_, kPoison, kMargin);
  }
  Guarded(const Guarded&) = delete;
  Guarded& operator=(const Guarded&) = delete;

  ~Guarded() {
    for (const char* margin : {start_, data() + bytes_}) {
      if (std::count(margin, margin + kMargin, kPoison) == kMargin) continue;
      std::cerr << "something wrote outside a tensor of " << bytes_ << " bytes\n";
      std::abort();
    }
    if (sparse()) {
      munmap(start_, whole());
    } else {
      std::free(start_);
    }
  }

  char* data() const { return start_ + kMargin; }

 private:
  static constexpr int kMargin = 64;
  static constexpr char kPoison = '\xff';

  bool sparse() const { return bytes_ >= size_t{1} << 30; }
  size_t whole() const { return round_up(bytes_ + 2 * kMargin, 64); }

  size_t bytes_;
  char* start_ = nullptr;
};

struct GuardingAllocator : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override {
    auto* memory = new Guarded(bytes);
    return {memory->data(), memory, [](void* owner) { delete static_cast<Guarded*>(owner); }, at::kCPU};
  }
  void copy_data(void* to, const void* from, size_t bytes) const override { default_copy_data(to, from, bytes); }
};

}  // namespace

const kernels::Device* real_gpu(std::string& why_not) {
  static std::unique_ptr<kernels::Device> gpu;
  static const std::string outcome = refusal([] { gpu = kernels::open_device({"cuda"}); });
  why_not = outcome;
  return gpu.get();
}

void guard_cpu_tensors() {
  static GuardingAllocator allocator;
  at::globalContext().setUserEnabledMkldnn(false);  // it needs an allocator's raw interface
  c10::SetCPUAllocator(&allocator, /*priority=*/1);
}

void OnEachBackend::SetUp() {
  at::manual_seed(1);
  guard_cpu_tensors();
  kernels = &emulated_cuda_kernels();
  if (GetParam() == std::string("host")) return;
  std::string why_not;
  const kernels::Device* gpu = real_gpu(why_not);
  if (gpu == nullptr) GTEST_SKIP() << why_not;
  kernels = &gpu->kernels();
  place = gpu->place();
}

at::Tensor OnEachBackend::normal(at::IntArrayRef shape, at::ScalarType type) const {
  return at::randn(shape).to(place, type);
}

at::Tensor misaligned(const at::Tensor& tensor) {
  return tensor.new_empty({tensor.numel() + 1}).slice(0, 1).view(tensor.sizes()).copy_(tensor);
}

testing::AssertionResult close(const at::Tensor& got, const at::Tensor& wanted, double tolerance) {
  if (got.sizes() != wanted.sizes() || got.dtype() != wanted.dtype()) {
    return testing::AssertionFailure() << c10::str(got.sizes(), got.dtype(), " instead of ", wanted.sizes(),
                                                   wanted.dtype());
  }
  if (got.numel() == 0) return testing::AssertionSuccess();
  const at::Tensor exact = wanted.to(at::kDouble), sizes = exact.abs();
  const auto error = ((got.to(at::kDouble) - exact).abs() / (sizes + sizes.mean() + 1e-30)).max().item<double>();
  if (error <= tolerance) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "an element is off by " << error << ", more than " << tolerance;
}

}  // namespace longhaul::test
