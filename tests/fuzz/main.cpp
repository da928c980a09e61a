// libFuzzer's entry. The variable LONGHAUL_FUZZ_TARGET names the target.
#include <cstdint>
#include <cstdlib>

#include "longhaul/base/error.hpp"

#include "fuzz/targets.hpp"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const longhaul::fuzz::Target target = [] {
    const char* name = std::getenv("LONGHAUL_FUZZ_TARGET");
    return longhaul::fuzz::targets().at(name != nullptr ? name : "");
  }();
  try {
    target({data, data + size});
  } catch (const longhaul::InputError&) {
    return 0;
  }
  return 0;
}
