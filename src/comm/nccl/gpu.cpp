#include "comm/nccl/gpu.hpp"

#include <c10/cuda/CUDAStream.h>

#include <array>

#include "comm/nccl/nccl_transport.hpp"
#include "kernels/cuda/event.hpp"

namespace longhaul::comm {
namespace {

namespace nvidia = kernels::nvidia;
using c10::cuda::getCurrentCUDAStream;

void choose_gpu(c10::DeviceIndex gpu) { nvidia::check(cudaSetDevice(gpu), "choosing the GPU"); }

// A new thread starts on GPU 0, and its first call would make a context there. So the calls that any thread may make
// choose this rank's GPU first.
class CudaEvent final : public Event {
 public:
  explicit CudaEvent(c10::cuda::CUDAStream stream) : gpu_(stream.device_index()), event_(stream) {}
  CudaEvent(const CudaEvent&) = delete;
  CudaEvent& operator=(const CudaEvent&) = delete;
  ~CudaEvent() override { cudaSetDevice(gpu_); }  // for the destructor of event_

  bool reached() const override {
    choose_gpu(gpu_);
    return event_.reached();
  }

  void hold_compute() const override { event_.precede(getCurrentCUDAStream(gpu_)); }

 private:
  c10::DeviceIndex gpu_;
  nvidia::Event event_;
};

// LibTorch's pooled streams never wait for the default stream by themselves. High priority lets a collective start
// between the blocks of a long kernel.
class CudaSideStream final : public NcclStream {
 public:
  explicit CudaSideStream(c10::DeviceIndex gpu) : stream_(c10::cuda::getStreamFromPool(/*isHighPriority=*/true, gpu)) {}

  cudaStream_t handle() const override { return stream_; }
  void follow_compute() override { nvidia::Event(getCurrentCUDAStream(stream_.device_index())).precede(stream_); }
  std::unique_ptr<Event> record() override { return std::make_unique<CudaEvent>(stream_); }

 private:
  c10::cuda::CUDAStream stream_;
};

c10::DeviceIndex index_of(at::Device place) { return place.has_index() ? place.index() : c10::cuda::current_device(); }

}  // namespace

std::string card_address(at::Device place) {
  std::array<char, 32> address{};
  nvidia::check(cudaDeviceGetPCIBusId(address.data(), address.size(), index_of(place)), "identifying the GPU");
  return address.data();
}

std::unique_ptr<Transport> open_nccl_on_gpu(const cluster::Cluster& cluster, const kernels::Device& device,
                                            double timeout_s, bool shares_gpus) {
  const c10::DeviceIndex gpu = index_of(device.place());
  choose_gpu(gpu);  // a communicator belongs to the current one
  return open_nccl_transport(cluster, device,
                             {.timeout_s = timeout_s, .shares_gpus = shares_gpus, .nodes = cluster.node_count()},
                             [gpu] { return std::make_unique<CudaSideStream>(gpu); });
}

}  // namespace longhaul::comm
