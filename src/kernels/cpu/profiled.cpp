#include "kernels/cpu/profiled.hpp"

#include <ATen/record_function.h>

namespace longhaul::kernels {

Profiled::Profiled(const char* name) {
  if (!at::hasCallbacks()) return;
  record_ = std::make_unique<at::RecordFunction>(at::RecordScope::USER_SCOPE);
  if (record_->isActive()) record_->before(name);
}

Profiled::~Profiled() = default;

}  // namespace longhaul::kernels
