#pragma once

#include <cuda_runtime.h>

#include <memory>

#include "kernels/cuda/check.hpp"

namespace longhaul::kernels::nvidia {

// The point that a stream's queued work has reached when this is made. The stream's device must be the current one.
class Event {
 public:
  enum class Timing { off, on };

  explicit Event(cudaStream_t stream, Timing timing = Timing::off) {
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, timing == Timing::on ? cudaEventDefault : cudaEventDisableTiming),
          "creating an event");
    event_.reset(event);
    check(cudaEventRecord(event, stream), "recording an event");
  }

  // Also where the failure of an earlier kernel or copy comes to light.
  bool reached() const {
    const cudaError_t status = cudaEventQuery(event_.get());
    if (status == cudaErrorNotReady) {
      cudaGetLastError();
      return false;
    }
    check(status, "queued work");
    return true;
  }

  void wait() const { check(cudaEventSynchronize(event_.get()), "queued work"); }

  // Work queued later on `stream` starts after this point. The event may be destroyed at once.
  void precede(cudaStream_t stream) const {
    check(cudaStreamWaitEvent(stream, event_.get(), 0), "ordering two streams");
  }

  double seconds_since(const Event& earlier) const {
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, earlier.event_.get(), event_.get()), "reading the GPU's clock");
    return milliseconds / 1e3;
  }

 private:
  struct Destroy {
    void operator()(cudaEvent_t event) const { cudaEventDestroy(event); }
  };
  std::unique_ptr<CUevent_st, Destroy> event_;
};

}  // namespace longhaul::kernels::nvidia
