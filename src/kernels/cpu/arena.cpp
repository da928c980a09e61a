#include "kernels/cpu/arena.hpp"

#include <c10/core/CPUAllocator.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

#include <algorithm>
#include <cstdlib>
#include <map>
#include <mutex>
#include <unordered_map>

#include "longhaul/base/arithmetic.hpp"
#include "longhaul/base/text.hpp"

namespace longhaul::kernels::arena {
namespace {

constexpr int64_t kAlignment = 64, kSmallest = 4096;  // malloc reuses smaller blocks well enough

// The address sanitizer sees one mapping, unless it is told where each tensor ends.
#ifdef __SANITIZE_ADDRESS__
constexpr int64_t kGap = kAlignment;
void allow_only(void* block, size_t size, size_t used) {
  ASAN_POISON_MEMORY_REGION(block, size);
  ASAN_UNPOISON_MEMORY_REGION(block, used);
}
#else
constexpr int64_t kGap = 0;
void allow_only(void* /*block*/, size_t /*size*/, size_t /*used*/) {}
#endif

class Arena final : public c10::Allocator {
 public:
  static Arena& instance() {
    static auto* const arena = new Arena;  // never destroyed: static tensors may outlive it otherwise
    return *arena;
  }

  c10::DataPtr allocate(size_t bytes) override {
    const int64_t size = round_up(static_cast<int64_t>(bytes), kAlignment) + kGap;
    void* data = size >= kSmallest ? take(size) : nullptr;
    if (data == nullptr && size > 0) {
      data = std::aligned_alloc(kAlignment, size);
      TORCH_CHECK_WITH(OutOfMemoryError, data != nullptr, "could not allocate ", format_bytes(size));
    }
    allow_only(data, size, bytes);
    return {data, data, release, c10::Device(c10::kCPU)};
  }

  c10::DeleterFnPtr raw_deleter() const override { return release; }
  void copy_data(void* to, const void* from, size_t bytes) const override { default_copy_data(to, from, bytes); }

  int64_t peak() {
    const std::scoped_lock lock(mutex_);
    return peak_;
  }

 private:
  // Reserves as many addresses as the machine has memory. Where that is forbidden, everything goes to malloc.
  Arena() {
    rlimit limit{};
    getrlimit(RLIMIT_AS, &limit);
    const size_t size = std::min<size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE), limit.rlim_cur / 2);
    void* range = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (range == MAP_FAILED) return;
    madvise(range, size, MADV_HUGEPAGE);
    begin_ = static_cast<char*>(range);
    end_ = begin_ + size;
    free_[begin_] = static_cast<int64_t>(size);
  }

  // The lowest block that fits, which keeps the touched range short.
  char* take(int64_t size) {
    const std::scoped_lock lock(mutex_);
    const auto block = std::ranges::find_if(free_, [&](const auto& entry) { return entry.second >= size; });
    if (block == free_.end()) return nullptr;
    const auto [start, length] = *block;
    free_.erase(block);
    if (length > size) free_[start + size] = length - size;
    taken_[start] = size;
    live_ += size;
    peak_ = std::max(peak_, live_);
    return start;
  }

  void give_back(char* start) {
    const std::scoped_lock lock(mutex_);
    const int64_t size = taken_.extract(start).mapped();
    live_ -= size;
    allow_only(start, size, 0);
    auto block = free_.emplace(start, size).first;
    const auto join_next = [&](auto first) {
      const auto next = std::next(first);
      if (next == free_.end() || first->first + first->second != next->first) return;
      first->second += next->second;
      free_.erase(next);
    };
    join_next(block);
    if (block != free_.begin()) join_next(std::prev(block));
  }

  static void release(void* data) {
    Arena& arena = instance();
    if (auto* start = static_cast<char*>(data); start >= arena.begin_ && start < arena.end_)
      return arena.give_back(start);
    std::free(data);
  }

  char *begin_ = nullptr, *end_ = nullptr;
  std::mutex mutex_;
  std::map<char*, int64_t> free_;
  std::unordered_map<char*, int64_t> taken_;
  int64_t live_ = 0, peak_ = 0;
};

}  // namespace

void install() { c10::SetCPUAllocator(&Arena::instance(), 1); }
int64_t peak_bytes() { return Arena::instance().peak(); }

}  // namespace longhaul::kernels::arena
