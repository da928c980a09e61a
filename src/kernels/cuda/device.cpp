#include "kernels/cuda/device.hpp"

#include <ATen/Context.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/AllocatorConfig.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <c10/util/accumulate.h>
#include <nvtx3/nvToolsExt.h>

#include <chrono>
#include <cstdlib>
#include <mutex>
#include <thread>

#include "longhaul/base/error.hpp"

#include "kernels/cuda/census.hpp"
#include "kernels/cuda/cuda_kernels.hpp"
#include "kernels/cuda/event.hpp"
#include "kernels/cuda/pinned_pool.hpp"

namespace longhaul::kernels {
namespace {

using c10::cuda::CUDAGuard;
using c10::cuda::CUDAStream;
using nvidia::Event;

constexpr int64_t kLeastPooledBytes = 8 << 20;  // below this, LibTorch's rounding to powers of two wastes little

// A copy on a side stream. The caching allocator reuses memory in the order of the compute stream alone, so the tensors
// are held until that stream has been told to wait for the copy.
struct Transfer {
  Tensor to, from;
  Event done;
  CUDAStream compute;
  bool awaited = false;

  Transfer(Tensor target, Tensor source, CUDAStream side, CUDAStream compute_stream)
      : to(std::move(target)), from(std::move(source)), done(side), compute(compute_stream) {}
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;

  ~Transfer() {
    try {
      if (!awaited) await();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next synchronize reports a failed GPU
    }
  }

  void await() {
    awaited = true;
    const CUDAGuard guard(compute.device());
    done.precede(compute);
  }
};

// CUDA gives the time between two events in float32 milliseconds, too coarse over hours. So the origin moves along.
struct Origin {
  Event event;
  double seconds = 0;
};

// The current device belongs to a thread, so each method that another thread may call sets it.
class CudaDevice : public Device {
 public:
  explicit CudaDevice(const nvidia::GpuFacts& gpu)
      : gpu_(gpu),
        place_(at::kCUDA, static_cast<at::DeviceIndex>(gpu.index)),
        compute_(c10::cuda::getDefaultCUDAStream(place_.index())),
        to_device_(c10::cuda::getStreamFromPool(false, place_.index())),
        to_host_(c10::cuda::getStreamFromPool(false, place_.index())),
        kernels_({.place = place_,
                  .multiprocessors = gpu.multiprocessors,
                  .current_stream = [index = place_.index()]() -> void* {
                    return c10::cuda::getCurrentCUDAStream(index).stream();
                  },
                  .shortest_for_cudnn = nvidia::shortest_for_cudnn(gpu),
                  .cudnn_version = at::Context::versionRuntimeCuDNN(),
                  .has_grouped_products = gpu.generation == 9,
                  .has_fp8 = gpu.has_fp8}),
        origin_(std::make_shared<Origin>(Origin{Event(compute_, Event::Timing::on)})) {}

  at::Device place() const override { return place_; }
  std::string name() const override { return gpu_.name; }
  const Kernels& kernels() const override { return kernels_; }

  Tensor host_buffer(at::IntArrayRef shape, at::ScalarType type) const override {
    const CUDAGuard guard(place_);
    const int64_t bytes = c10::multiply_integers(shape) * static_cast<int64_t>(at::elementSize(type));
    if (bytes < kLeastPooledBytes) return at::empty(shape, at::TensorOptions(type).pinned_memory(true));
    const nvidia::PinnedPool::Block block = pinned_->take(bytes);
    const auto give_back = [pool = pinned_, block, compute = compute_](void*) {
      try {
        const CUDAGuard owner(compute.device());
        pool->give_back(block, compute);
      } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next synchronize reports a failed GPU
      }
    };
    return at::from_blob(block.data, shape, give_back, at::TensorOptions(type));
  }

  // Always staged, so that the caller may overwrite `host` at once.
  Tensor upload(const Tensor& host) const override {
    if (host.device() == place_) return host;
    return host_buffer(host.sizes(), host.scalar_type())
        .copy_(host)
        .to(place_, host.scalar_type(), /*non_blocking=*/true);
  }

  Pending copy(const Tensor& to, const Tensor& from) const override {
    // ATen would pass through a temporary on the host, and touch it without waiting for either stream.
    if (!(to.is_cpu() ? to : from).is_contiguous() || to.is_cpu() == from.is_cpu()) {
      fail("a copy from ", from.device(), " to ", to.device(), " needs one contiguous side in host memory");
    }
    const CUDAStream side = to.is_cpu() ? to_host_ : to_device_;
    const c10::cuda::CUDAStreamGuard guard(side);
    Event(compute_).precede(side);
    to.copy_(from, /*non_blocking=*/true);
    return Pending([transfer = std::make_shared<Transfer>(to, from, side, compute_)] { transfer->await(); });
  }

  void synchronize(const std::function<void()>& check) const override {
    const CUDAGuard guard(place_);
    const std::shared_ptr<const Origin> earlier = origin();
    Event now(compute_, Event::Timing::on);
    while (!now.reached()) {
      if (check) check();
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
    const double seconds = earlier->seconds + now.seconds_since(earlier->event);
    const std::lock_guard lock(origin_mutex_);
    origin_ = std::make_shared<Origin>(Origin{std::move(now), seconds});
  }

  std::function<double()> mark() const override {
    const CUDAGuard guard(place_);
    return [earlier = origin(), now = std::make_shared<Event>(compute_, Event::Timing::on)] {
      return earlier->seconds + now->seconds_since(earlier->event);
    };
  }

  void begin_range(const char* name) const override { nvtxRangePushA(name); }
  void end_range() const override { nvtxRangePop(); }

  int64_t total_bytes() const override { return static_cast<int64_t>(gpu_.bytes); }

  int64_t peak_bytes() const override {
    constexpr auto kAllPools = static_cast<size_t>(c10::CachingAllocator::StatType::AGGREGATE);
    return c10::cuda::CUDACachingAllocator::getDeviceStats(place_.index()).allocated_bytes[kAllPools].peak;
  }

  double peak_flops(at::ScalarType type) const override {
    const nvidia::PeakRates rates = nvidia::peak_rates(gpu_.name);
    return type == at::kBFloat16 ? rates.bfloat16 : type == at::kFloat ? rates.float32 : 0;
  }

 private:
  std::shared_ptr<const Origin> origin() const {
    const std::lock_guard lock(origin_mutex_);
    return origin_;
  }

  nvidia::GpuFacts gpu_;
  at::Device place_;
  CUDAStream compute_, to_device_, to_host_;
  nvidia::CudaKernels kernels_;
  std::shared_ptr<nvidia::PinnedPool> pinned_ = std::make_shared<nvidia::PinnedPool>();  // its buffers may outlive us
  mutable std::mutex origin_mutex_;
  mutable std::shared_ptr<const Origin> origin_;
};

void configure_libtorch() {
  // Segments that grow do not fragment when every micro-batch has another length.
  if (std::getenv("PYTORCH_ALLOC_CONF") == nullptr && std::getenv("PYTORCH_CUDA_ALLOC_CONF") == nullptr) {
    c10::CachingAllocator::setAllocatorSettings("expandable_segments:True");
  }
  at::globalContext().setAllowTF32CuBLAS(false);
  at::globalContext().setAllowBF16ReductionCuBLAS(false);  // partial sums of a split product stay in float32
}

}  // namespace

std::unique_ptr<Device> open_cuda_device(const DeviceRequest& request) {
  configure_libtorch();
  const nvidia::Census census = nvidia::count_gpus(/*were_allocated=*/true);
  if (request.gpu >= std::ssize(census.usable)) fail("GPU ", request.gpu, " is gone. ", census.obstacle);
  const nvidia::GpuFacts& gpu = census.usable[request.gpu];
  // First, or the next call would leave a context on GPU 0.
  nvidia::check(cudaSetDevice(gpu.index), str("opening GPU ", gpu.index, ", a ", gpu.name).c_str());
  at::globalContext().lazyInitDevice(at::kCUDA);
  return std::make_unique<CudaDevice>(gpu);
}

}  // namespace longhaul::kernels
