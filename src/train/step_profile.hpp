#pragma once

#include <cstdint>
#include <filesystem>

#include "longhaul/kernels/device.hpp"

namespace longhaul::train {

// The time by kernel of one step, for the file that LONGHAUL_PROFILE names. A failure is only a warning.
class StepProfile {
 public:
  // Starts LibTorch's profiler if that variable is set and `wanted`.
  StepProfile(const kernels::Device& device, bool wanted);
  StepProfile(const StepProfile&) = delete;
  StepProfile& operator=(const StepProfile&) = delete;
  ~StepProfile();  // a step that was given up leaves no file

  void write(int64_t step);

 private:
  const kernels::Device& device_;
  std::filesystem::path file_;
  bool is_running_ = false;
};

}  // namespace longhaul::train
