#pragma once

#include <memory>

namespace at {
struct RecordFunction;
}

namespace longhaul::kernels {

// While it lives, LibTorch's profiler counts the time under the given name. Without a profiler it does nothing.
class Profiled {
 public:
  explicit Profiled(const char* name);
  Profiled(const Profiled&) = delete;
  Profiled& operator=(const Profiled&) = delete;
  ~Profiled();

 private:
  std::unique_ptr<at::RecordFunction> record_;
};

}  // namespace longhaul::kernels
