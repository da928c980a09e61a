#pragma once

#include <memory>
#include <string>

#include "longhaul/kernels/device.hpp"

namespace longhaul::kernels {

// Empty if a GPU is usable. Prints nothing, and needs no driver.
std::string why_no_gpu();

// Makes this rank's GPU the calling thread's current device. The compute stream is that GPU's default stream.
std::unique_ptr<Device> open_cuda_device(const DeviceRequest& request);

}  // namespace longhaul::kernels
