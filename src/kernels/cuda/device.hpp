#pragma once

#include <memory>

#include "longhaul/kernels/device.hpp"

namespace longhaul::kernels {

// Makes this rank's GPU the calling thread's current device. The compute stream is that GPU's default stream.
std::unique_ptr<Device> open_cuda_device(const DeviceRequest& request);

}  // namespace longhaul::kernels
