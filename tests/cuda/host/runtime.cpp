#include <cuda_runtime.h>

inline namespace cuda_on_host {

struct CUevent_st {
  int64_t number = 0;
};

Machine& machine() {
  thread_local Machine state;
  return state;
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

const char* cudaGetErrorString(cudaError_t status) {
  if (status == cudaErrorLaunchFailure) return machine().launch_failure.c_str();
  return status == cudaErrorMemoryAllocation ? "out of memory" : "another error";
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = machine().driver_version;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  if (machine().driver_version < CUDART_VERSION) return cudaErrorInsufficientDriver;
  if (machine().start_failure != cudaSuccess) return machine().start_failure;
  *count = static_cast<int>(machine().gpus.size());
  return *count == 0 ? cudaErrorNoDevice : cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int index) {
  *properties = machine().gpus.at(index);
  return cudaSuccess;
}

// Only the books are kept: the "memory" is a note of its size.
cudaError_t cudaHostAlloc(void** data, size_t bytes, unsigned) {
  if (bytes > machine().pinnable_bytes - machine().pinned_bytes) return cudaErrorMemoryAllocation;
  machine().pinned_bytes += bytes;
  ++machine().pinnings;
  *data = new size_t(bytes);
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* data) {
  machine().pinned_bytes -= *static_cast<size_t*>(data);
  delete static_cast<size_t*>(data);
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t) {
  event->number = ++machine().events_recorded;
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  if (machine().events_reached < event->number) machine().events_reached = event->number;
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return event->number <= machine().events_reached ? cudaSuccess : cudaErrorNotReady;
}

}  // namespace cuda_on_host
