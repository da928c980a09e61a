#pragma once

#include <cstdint>
#include <functional>

// ATen's threads, without its headers.
namespace longhaul::kernels::threads {

// How many threads so many multiplications keep busy: at least one.
int64_t worthwhile(double products);

// Runs body(0) to body(count - 1), at once where there are threads for it.
void run(int64_t count, const std::function<void(int64_t worker)>& body);

}  // namespace longhaul::kernels::threads
