#pragma once

#include <filesystem>
#include <iterator>

namespace longhaul::test {

inline auto open_descriptors() { return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {}); }

}  // namespace longhaul::test
