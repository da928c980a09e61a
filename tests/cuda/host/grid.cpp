// Runs a kernel with each thread of a block as a fiber. A warp runs as far as it can before the next one starts, and
// the order of blocks, warps and lanes keeps changing, so a missing barrier gives wrong or unrepeatable results.

#include <cuda_runtime.h>
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <climits>
#include <memory>
#include <stdexcept>

#include "longhaul/base/error.hpp"

#include "last_blocks.hpp"

inline namespace cuda_on_host {
namespace {

using longhaul::fail;

constexpr unsigned kWarp = 32, kMostThreads = 1024;
constexpr size_t kStackBytes = 32 * 1024 + 320;  // not a power of two, or all stacks would share a few cache sets

// The compiler's own jumps save no signal mask, so they need no system call, unlike swapcontext.
using Jump = std::array<void*, 5>;

enum class Stop { at_barrier, at_shuffle, finished };

struct Fiber {
  std::unique_ptr<char[]> stack = std::make_unique_for_overwrite<char[]>(kStackBytes);
  Jump start{}, resume{};
  Stop stop = Stop::finished;
  unsigned line = 0, mask = 0, lane_bits = 0;
  uint64_t given = 0, taken = 0;
};

thread_local unsigned most_blocks = UINT_MAX;
thread_local int grids = 0;
thread_local Jump scheduler;
thread_local Fiber* running = nullptr;
thread_local const std::function<void()>* kernel = nullptr;

// Volatile, so that the optimizer cannot see what is called and conclude that memory and registers survive the call.
void (*const volatile jump)(Jump&) = [](Jump& target) { __builtin_longjmp(target.data(), 1); };

[[gnu::noinline]] void switch_to(Jump& target, Jump& back) {
  if (__builtin_setjmp(back.data()) == 0) jump(target);
}

void fiber_main() {
  if (__builtin_setjmp(running->start.data()) != 0) {
    (*kernel)();
    running->stop = Stop::finished;
    running->line = 0;
  }
  jump(scheduler);
}

[[gnu::noinline]] void enter(const ucontext_t& context) {
  int (*const volatile set_context)(const ucontext_t*) = setcontext;
  if (__builtin_setjmp(scheduler.data()) == 0) set_context(&context);
}

void prepare(Fiber& fiber) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = fiber.stack.get();
  context.uc_stack.ss_size = kStackBytes;
  context.uc_link = nullptr;
  makecontext(&context, fiber_main, 0);
  running = &fiber;
  enter(context);
}

void pause_at(Stop stop, std::source_location where) {
  running->stop = stop;
  running->line = where.line();
  switch_to(scheduler, running->resume);
}

class Scheduler {
 public:
  void run(unsigned blocks, unsigned threads) {
    if (blocks == 0 || threads == 0 || threads > kMostThreads || threads % kWarp != 0) {
      fail("cannot run ", blocks, " blocks of ", threads, " threads");
    }
    while (fibers_.size() < threads) prepare(*fibers_.emplace_back(std::make_unique<Fiber>()));
    gridDim.x = blocks;
    blockDim.x = threads;
    in_some_order(std::min(blocks, most_blocks), [&](unsigned from_end) {
      blockIdx.x = blocks - 1 - from_end;
      run_block(threads / kWarp);
    });
  }

 private:
  // Up or down, from anywhere.
  template <class Visit>
  void in_some_order(unsigned count, const Visit& visit) {
    random_ = random_ * 6364136223846793005U + 1442695040888963407U;
    const unsigned step = random_ >> 63 != 0 ? 1 : count - 1;
    unsigned index = (random_ >> 24) % count;
    for (unsigned done = 0; done < count; ++done) {
      visit(index);
      index += step;
      if (index >= count) index -= count;
    }
  }

  void run_block(unsigned warps) {
    for (unsigned thread = 0; thread < warps * kWarp; ++thread) fibers_[thread]->resume = fibers_[thread]->start;
    do {
      in_some_order(warps, [&](unsigned warp) { run_warp(warp * kWarp); });
      for (unsigned warp = 1; warp < warps; ++warp) require_together(0, warp * kWarp);
    } while (fibers_[0]->stop != Stop::finished);
  }

  // To its next barrier, or its end.
  void run_warp(unsigned first) {
    while (true) {
      in_some_order(kWarp, [&](unsigned lane) {
        threadIdx.x = first + lane;
        running = fibers_[first + lane].get();
        switch_to(running->resume, scheduler);
      });
      for (unsigned lane = 1; lane < kWarp; ++lane) require_together(first, first + lane);
      if (fibers_[first]->stop != Stop::at_shuffle) return;
      for (unsigned lane = 0; lane < kWarp; ++lane) {
        Fiber& fiber = *fibers_[first + lane];
        if (fiber.mask != ~0U || fiber.lane_bits >= kWarp)
          fail("the shuffle on line ", fiber.line, " is not over one whole warp");
        fiber.taken = fibers_[first + (lane ^ fiber.lane_bits)]->given;
      }
    }
  }

  void require_together(unsigned one, unsigned other) const {
    const Fiber &a = *fibers_[one], &b = *fibers_[other];
    if (a.stop == b.stop && a.line == b.line) return;
    fail("threads ", one, " and ", other, " of block ", blockIdx.x, " diverge: ", describe(a), ", and ", describe(b));
  }

  static std::string describe(const Fiber& fiber) {
    if (fiber.stop == Stop::finished) return "one has returned";
    return longhaul::str("one is at a ", fiber.stop == Stop::at_barrier ? "barrier" : "shuffle", " on line ",
                         fiber.line);
  }

  std::vector<std::unique_ptr<Fiber>> fibers_;
  uint64_t random_ = 1;
};

}  // namespace

LastBlocksOnly::LastBlocksOnly(unsigned count) { most_blocks = count; }
LastBlocksOnly::~LastBlocksOnly() { most_blocks = UINT_MAX; }

int grids_launched() { return grids; }

void __syncthreads(std::source_location where) { pause_at(Stop::at_barrier, where); }

uint64_t exchange_in_warp(unsigned mask, uint64_t bits, int lane_bits, std::source_location where) {
  running->mask = mask;
  running->given = bits;
  running->lane_bits = lane_bits;
  pause_at(Stop::at_shuffle, where);
  return running->taken;
}

cudaError_t run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& thread) {
  thread_local Scheduler threads;
  ++grids;
  if (most_blocks == 0) return cudaSuccess;
  kernel = &thread;
  try {
    threads.run(config.gridDim.x, config.blockDim.x);
  } catch (const std::runtime_error& error) {
    machine().launch_failure = error.what();
    return cudaErrorLaunchFailure;
  }
  return cudaSuccess;
}

}  // namespace cuda_on_host
