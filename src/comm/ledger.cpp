#include "comm/ledger.hpp"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <optional>
#include <utility>

#include "longhaul/base/error.hpp"
#include "longhaul/cluster/watchdog.hpp"

#include "cluster/process.hpp"

namespace longhaul::comm {
namespace {

constexpr std::chrono::milliseconds patrol_tick{250};
constexpr int ticks_of_grace = 12;     // for the main thread to report a problem itself
constexpr double longest_lap_s = 1.0;  // the time that a job spends suspended doesn't count

// The watchdog goes first where it can, because it also names the ranks that never arrived.
double patience_s(double timeout_s) { return timeout_s + std::min(timeout_s, 10.0) + 1; }

}  // namespace

Ledger::Ledger(double timeout_s)
    : timeout_s_(timeout_s), patrol_([this](const std::stop_token& stop) { patrol(stop); }) {}

Pending Ledger::add(Entry entry) {
  auto shared = std::make_shared<Entry>(std::move(entry));
  const std::scoped_lock lock(mutex_);
  unfinished_.push_back(shared);
  return Pending([shared] {
    shared->end->hold_compute();
    shared->tensors.clear();
  });
}

void Ledger::synchronize(const kernels::Device& device) {
  std::unique_lock lock(mutex_);
  const auto entries = unfinished_;
  stalled_s_ = 0;
  lock.unlock();
  for (const auto& entry : entries) entry->end->hold_compute();

  std::shared_ptr<const Entry> awaited;
  std::optional<cluster::Waiting> waiting;
  const auto check = [&] {
    const Finding finding = inspect();
    if (!finding.problem.empty()) fail(finding.problem);
    if (finding.oldest == awaited) return;
    awaited = finding.oldest;
    waiting.reset();
    if (awaited) waiting.emplace(awaited->operation);
  };
  device.synchronize(check);
  while (check(), awaited) std::this_thread::yield();
}

Ledger::Finding Ledger::inspect() {
  const std::scoped_lock lock(mutex_);
  const size_t finished = unfinished_.remove_if([](const auto& entry) { return entry->end->reached(); });
  const double lap_s = std::min(since_inspection_.lap(), longest_lap_s);
  stalled_s_ = finished > 0 || unfinished_.empty() ? 0 : stalled_s_ + lap_s;
  if (unfinished_.empty()) return {};

  for (const auto& entry : unfinished_) {
    if (const std::string fault = entry->fault(); !fault.empty()) {
      return {entry, str(entry->operation, " failed: ", fault)};
    }
  }
  const auto& oldest = unfinished_.front();
  if (stalled_s_ < patience_s(timeout_s_)) return {oldest, ""};
  return {oldest, str(oldest->operation, " stalled for more than ", timeout_s_, " s (collective_timeout_s)")};
}

void Ledger::patrol(const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any never;
  for (int ticks = 0; !never.wait_for(lock, stop, patrol_tick, [&] { return stop.stop_requested(); });) {
    std::string problem;
    try {
      problem = inspect().problem;
    } catch (const std::exception& error) {
      problem = error.what();
    }
    ticks = problem.empty() ? 0 : ticks + 1;
    if (ticks < ticks_of_grace) continue;
    cluster::print_error(str(cluster::this_rank(), ": ", problem));
    std::_Exit(static_cast<int>(ExitCode::failed));  // the launcher ends the other ranks
  }
}

}  // namespace longhaul::comm
