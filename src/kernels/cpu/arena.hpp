#pragma once

#include <cstdint>

// Tensors on the CPU come from one reserved address range whose pages are never given back. A step then reuses the
// pages of the step before, where malloc would map and fault them anew.
namespace longhaul::kernels::arena {

void install();
int64_t peak_bytes();

}  // namespace longhaul::kernels::arena
