#include "longhaul/cluster/stop_vote.hpp"

#include <algorithm>
#include <array>
#include <csignal>
#include <utility>

#include "longhaul/base/error.hpp"

#include "cluster/ballot.hpp"
#include "cluster/process.hpp"
#include "cluster/slurm.hpp"

namespace longhaul::cluster {
namespace {

// A cause after which the job must not be requeued outranks those after which it must.
enum class Cause { none, duration, time_limit, usr1, usr2, interrupt, terminate, stop_file };

struct SignalCause {
  Cause cause;
  int number;
  const char* name;
};
constexpr std::array<SignalCause, 4> signal_causes{{{Cause::terminate, SIGTERM, "SIGTERM"},
                                                    {Cause::interrupt, SIGINT, "SIGINT"},
                                                    {Cause::usr2, SIGUSR2, "SIGUSR2"},
                                                    {Cause::usr1, SIGUSR1, "SIGUSR1"}}};

constexpr double stop_file_interval_s = 0.25;
constexpr double slurm_exit_s = 10;  // to ask squeue, leave MPI and requeue

// The next work may be slower than the last, and a save may have to wait for the one before.
double margin_s(double next_work_s, double save_s) { return 1.5 * next_work_s + 2 * save_s; }

// The causes that rank 0 watches for all.
class Lookout {
 public:
  explicit Lookout(StopRules rules) : rules_(std::move(rules)) {}

  Cause cause(double margin) {
    if (sees_stop_file()) return Cause::stop_file;
    if (time_limit_.is_within(margin + slurm_exit_s)) return Cause::time_limit;
    if (rules_.duration_s && seconds_since_start() + margin >= *rules_.duration_s) return Cause::duration;
    return Cause::none;
  }

 private:
  bool sees_stop_file() {
    if (const double now = seconds_since_start(); !file_seen_ && now >= next_look_s_) {
      next_look_s_ = now + stop_file_interval_s;
      std::error_code ignored;
      file_seen_ = std::filesystem::exists(rules_.stop_file, ignored);
    }
    return file_seen_;
  }

  StopRules rules_;
  TimeLimit time_limit_;
  double next_look_s_ = 0;
  bool file_seen_ = false;
};

Lookout* living_lookout = nullptr;

}  // namespace

Ballot stop_ballot(const Communicator& ranks, double next_work_s, double save_s) {
  Cause cause = living_lookout != nullptr ? living_lookout->cause(margin_s(next_work_s, save_s)) : Cause::none;
  for (const SignalCause& signal : signal_causes) {
    if (was_signalled(signal.number)) cause = std::max(cause, signal.cause);
  }
  return {static_cast<int>(cause), ranks.rank()};
}

std::string stop_reason(Ballot ballot) {
  const auto cause = static_cast<Cause>(ballot.urgency);
  for (const SignalCause& signal : signal_causes) {
    if (cause == signal.cause) return str(signal.name, " on rank ", ballot.rank);
  }
  if (cause == Cause::stop_file) return "longhaul stop";
  return cause == Cause::time_limit ? "the Slurm time limit" : "exit_duration_in_mins";
}

struct StopVote::State {
  Communicator ranks;
  std::optional<Lookout> lookout;
};

StopVote::StopVote(const Communicator& ranks, StopRules rules) : state_(std::make_unique<State>(State{ranks})) {
  if (ranks.is_root()) living_lookout = &state_->lookout.emplace(std::move(rules));
}

StopVote::~StopVote() { living_lookout = nullptr; }

std::optional<std::string> StopVote::vote(double next_work_s, double save_s) {
  double number = stop_ballot(state_->ranks, next_work_s, save_s).number();
  state_->ranks.max("the vote on stopping", {&number, 1});
  const Ballot winner = Ballot::from(number);
  if (winner.urgency == 0) return std::nullopt;
  return stop_reason(winner);
}

}  // namespace longhaul::cluster
