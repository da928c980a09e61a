#include "comm/nccl/gpu.hpp"

#include <c10/cuda/CUDAStream.h>
#include <cuda_runtime_api.h>

#include "longhaul/base/error.hpp"

#include "comm/nccl/nccl_transport.hpp"

namespace longhaul::comm {
namespace {

void check(cudaError_t result, const char* action) {
  if (result != cudaSuccess) fail(action, " for a collective: ", cudaGetErrorString(result));
}

// A new thread starts on GPU 0, and its first call would make a context there. So the calls that any thread may make
// choose this rank's GPU first.
class CudaEvent final : public Event {
 public:
  explicit CudaEvent(c10::cuda::CUDAStream stream) : gpu_(stream.device_index()) {
    check(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming), "creating an event");
    check(cudaEventRecord(event_, stream), "recording an event");
  }
  CudaEvent(const CudaEvent&) = delete;
  CudaEvent& operator=(const CudaEvent&) = delete;

  ~CudaEvent() override {  // streams that wait for it still do
    if (cudaSetDevice(gpu_) == cudaSuccess) cudaEventDestroy(event_);
  }

  bool reached() const override {
    check(cudaSetDevice(gpu_), "choosing the GPU");
    const cudaError_t state = cudaEventQuery(event_);
    if (state == cudaErrorNotReady) {
      cudaGetLastError();  // or the next kernel launch would be blamed for it
      return false;
    }
    check(state, "waiting");
    return true;
  }

  void hold(cudaStream_t stream) const { check(cudaStreamWaitEvent(stream, event_, 0), "ordering streams"); }
  void hold_compute() const override { hold(c10::cuda::getCurrentCUDAStream(gpu_)); }

 private:
  c10::DeviceIndex gpu_;
  cudaEvent_t event_ = nullptr;
};

// LibTorch's pooled streams never wait for the default stream by themselves. High priority lets a collective start
// between the blocks of a long kernel.
class CudaSideStream final : public NcclStream {
 public:
  explicit CudaSideStream(c10::DeviceIndex gpu) : stream_(c10::cuda::getStreamFromPool(/*isHighPriority=*/true, gpu)) {}

  cudaStream_t handle() const override { return stream_; }
  void follow_compute() override { CudaEvent(c10::cuda::getCurrentCUDAStream(stream_.device_index())).hold(stream_); }
  std::unique_ptr<Event> record() override { return std::make_unique<CudaEvent>(stream_); }

 private:
  c10::cuda::CUDAStream stream_;
};

c10::DeviceIndex index_of(at::Device place) { return place.has_index() ? place.index() : c10::cuda::current_device(); }

}  // namespace

std::string gpu_identity(at::Device place) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index_of(place)), "identifying the GPU");
  return {properties.uuid.bytes, sizeof(properties.uuid.bytes)};
}

std::unique_ptr<Transport> open_nccl_on_gpu(const cluster::Cluster& cluster, const kernels::Device& device,
                                            double timeout_s) {
  const c10::DeviceIndex gpu = index_of(device.place());
  check(cudaSetDevice(gpu), "choosing the GPU");  // a communicator belongs to the current one
  return open_nccl_transport(cluster, device, timeout_s, [gpu] { return std::make_unique<CudaSideStream>(gpu); });
}

}  // namespace longhaul::comm
