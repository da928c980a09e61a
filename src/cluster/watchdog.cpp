#include "longhaul/cluster/watchdog.hpp"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <functional>
#include <mutex>
#include <random>
#include <thread>

#include "longhaul/base/error.hpp"
#include "longhaul/base/stopwatch.hpp"

#include "cluster/process.hpp"
#include "cluster/roll_call.hpp"

namespace longhaul::cluster {
namespace {

using Seconds = std::chrono::duration<double>;

struct Wait {
  std::mutex mutex;
  int depth = 0;
  uint64_t serial = 0;  // tells one wait from the next
  std::string operation;
  Stopwatch watch;
  double total_s = 0;
} current;

// 0 if the main thread isn't waiting.
uint64_t current_serial() {
  const std::scoped_lock lock(current.mutex);
  return current.depth > 0 ? current.serial : 0;
}

// A thread that calls `look` every tick with the length of the current wait, if there is one.
std::jthread patrol(double tick_s, std::function<void(double)> look) {
  return std::jthread([tick_s, look = std::move(look)](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any never;
    uint64_t last_serial = 0;
    double waited_s = 0;
    for (Stopwatch watch; !never.wait_for(lock, stop, Seconds(tick_s), [&] { return stop.stop_requested(); });) {
      const uint64_t serial = current_serial();
      const double awake_s = std::min(watch.lap(), 2 * tick_s);  // the time that a job spends suspended doesn't count
      waited_s = serial == last_serial ? waited_s + awake_s : 0;
      last_serial = serial;
      if (serial != 0) look(waited_s);
    }
  });
}

std::string launch_name(const Communicator& world) {
  std::random_device entropy;
  std::string name = str(".roll-call-", std::hex, entropy(), entropy());
  world.broadcast("starting the watchdog", name);
  return name;
}

}  // namespace

Waiting::Waiting(std::string_view operation) {
  const std::scoped_lock lock(current.mutex);
  if (current.depth++ > 0) return;
  ++current.serial;
  current.operation = operation;
  current.watch.lap();
}

Waiting::~Waiting() {
  const std::scoped_lock lock(current.mutex);
  if (--current.depth == 0) current.total_s += current.watch.seconds();
}

double seconds_waited() {
  const std::scoped_lock lock(current.mutex);
  return current.total_s;
}

std::string awaited_operation() {
  const std::scoped_lock lock(current.mutex);
  return current.depth > 0 ? current.operation : "";
}

struct Watchdog::State {
  State(const Cluster& cluster, double timeout, const std::filesystem::path& meeting_place)
      : rank(cluster.world().rank()),
        timeout_s(timeout),
        tick_s(std::min(timeout / 8, 1.0)),
        looking_s(std::clamp(timeout / 32, tick_s, 60.0)),
        answering_s(2 * looking_s + 2 * tick_s + 0.5),
        roll_call(meeting_place / launch_name(cluster.world())) {
    for (int other = 0; other < cluster.world().size(); ++other) hosts.push_back(cluster.host(other));
    caller = patrol(tick_s, [this](double waited_s) { take_part_in_roll_call(waited_s); });
    // The file system may be what hangs, so a thread that never touches it has the last word.
    last_resort = patrol(tick_s, [this](double waited_s) {
      if (waited_s < timeout_s + 2 * answering_s + 3) return;
      end_job(awaited_operation(), "The roll call in the output directory gave no result");
    });
  }

  // Looks are far apart, so that the ordinary waits of a thousand ranks cost the file system nothing.
  void take_part_in_roll_call(double waited_s) {
    if (answered || waited_s < looking_s) return;
    if (waited_s < timeout_s && since_look.seconds() < looking_s - tick_s / 2) return;
    since_look.lap();
    const std::string operation = awaited_operation();
    const bool calling = waited_s >= timeout_s && !roll_call.is_open() && roll_call.open();
    if (!calling && !roll_call.is_open()) return;
    roll_call.answer(rank);
    answered = true;
    if (!calling) return;

    std::this_thread::sleep_for(Seconds(answering_s));
    const std::vector<int> absent = roll_call.close(static_cast<int>(hosts.size()));
    end_job(operation, absent.empty() ? "Every rank was waiting, so suspect the network or a device"
                                      : "Never arrived: " + describe_ranks(absent, hosts));
  }

  // The launcher ends the other ranks.
  [[noreturn]] void end_job(const std::string& operation, const std::string& finding) const {
    print_error(str(this_rank(), ": ", operation, " stalled for more than ", timeout_s, " s (collective_timeout_s). ",
                    finding));
    std::_Exit(static_cast<int>(ExitCode::failed));
  }

  int rank;
  double timeout_s, tick_s, looking_s, answering_s;
  Stopwatch since_look;
  RollCall roll_call;
  std::vector<std::string> hosts;
  bool answered = false;
  std::jthread last_resort, caller;
};

Watchdog::Watchdog(const Cluster& cluster, double timeout_s, const std::filesystem::path& meeting_place)
    : state_(std::make_unique<State>(cluster, timeout_s, meeting_place)) {}

Watchdog::~Watchdog() = default;

}  // namespace longhaul::cluster
