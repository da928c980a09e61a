#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "longhaul/kernels/kernels.hpp"

namespace longhaul::kernels {

// Work that runs beside the compute stream: a copy or a collective. It keeps its tensors alive.
// Dropping it without wait() is for unwinding only.
class [[nodiscard]] Pending {
 public:
  Pending() = default;
  explicit Pending(std::function<void()> finish) : finish_(std::move(finish)) {}
  Pending(Pending&& other) noexcept : finish_(std::exchange(other.finish_, nullptr)) {}
  Pending& operator=(Pending&& other) noexcept {
    finish_ = std::exchange(other.finish_, nullptr);
    return *this;
  }

  // Later compute sees the result. On CUDA the stream waits, not the host. Does nothing the second time.
  void wait() {
    if (finish_) std::exchange(finish_, nullptr)();
  }

 private:
  std::function<void()> finish_;
};

// Where a rank computes. All that differs between a CPU and a GPU, apart from the transports, is behind this.
class Device {
 public:
  virtual ~Device() = default;

  virtual at::Device place() const = 0;
  virtual std::string name() const = 0;
  virtual const Kernels& kernels() const = 0;

  // Uninitialized host memory that copies quickly to and from the device: pinned, on CUDA.
  virtual Tensor host_buffer(at::IntArrayRef shape, at::ScalarType type) const = 0;

  // A host tensor's values on the device, in stream order, without making the host wait. May return `host` itself.
  virtual Tensor upload(const Tensor& host) const = 0;

  // Copies between a host_buffer and the device beside the compute stream, after the compute issued so far.
  virtual Pending copy(const Tensor& to, const Tensor& from) const = 0;

  // The host waits for the compute stream, calling `check` meanwhile, which may throw.
  virtual void synchronize(const std::function<void()>& check) const = 0;

  // Seconds on the device's own clock: mark() notes the point that the compute stream has reached, and the function
  // that it returns gives that point's time, once a later synchronize() has returned.
  virtual std::function<double()> mark() const = 0;

  // Nested named ranges for a profiler.
  virtual void begin_range(const char* name) const = 0;
  virtual void end_range() const = 0;

  virtual int64_t total_bytes() const = 0;                   // 0 on a CPU, whose memory is the node's
  virtual int64_t peak_bytes() const = 0;                    // of tensors
  virtual double peak_flops(at::ScalarType type) const = 0;  // 0 where unknown
};

// The GPUs that this process could use.
struct GpuSurvey {
  std::vector<std::string> uuids;
  std::string obstacle;       // why there are none
  bool has_unusable = false;  // there is a GPU, but it or its driver is too old
  bool is_fault = false;  // the obstacle lies with this node, and not with the command, the build or the site's set-up
  int64_t allocated = 0;  // how many it should see, by Slurm and CUDA_VISIBLE_DEVICES; 0 outside Slurm
};

// Prints nothing, needs no driver, and creates no CUDA context.
GpuSurvey survey_gpus();

struct DeviceRequest {
  std::string kind;  // the key `device`: auto, cpu or cuda
  int gpu = 0;       // among the survey's
  int threads = 1;
};

bool built_with_cuda();

// For a process with no usable GPU: returns only if `kind`, auto or cuda, may go on with the CPU. A fault of the node
// is a failure. `cuda` is refused, and so is `auto` in an allocation given GPUs.
void accept_lack_of_gpus(const std::string& kind, const GpuSurvey& survey);

// Does not communicate.
std::unique_ptr<Device> open_device(const DeviceRequest& request);

}  // namespace longhaul::kernels
