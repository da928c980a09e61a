#include "longhaul/cluster/agree.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <future>
#include <new>
#include <thread>

#include "longhaul/base/stopwatch.hpp"

#include "cluster/ballot.hpp"
#include "cluster/process.hpp"

namespace longhaul::cluster {
namespace {

// By rising urgency: a stop may only be the echo of a failure, and bad input is what the user must fix first.
constexpr std::array endings{ExitCode::finished, ExitCode::stopped, ExitCode::failed, ExitCode::bad_input};

struct Outcome {
  ExitCode code = ExitCode::finished;
  std::string message;
};

std::atomic<bool> stopping = false;

Outcome attempt(std::string_view operation, const std::function<void()>& work) {
  const auto failure = [&](const char* why) {
    return Outcome{ExitCode::failed, str(this_rank(), ": ", operation, " failed: ", why)};
  };
  try {
    work();
    return {};
  } catch (const InputError& error) {
    return {ExitCode::bad_input, error.what()};
  } catch (const Stopped& stop) {
    return {ExitCode::stopped, stop.what()};
  } catch (const std::bad_alloc&) {
    return failure("out of host memory");
  } catch (const std::exception& error) {
    return failure(error.what());
  } catch (...) {
    return failure("an exception of unknown type");
  }
}

void settle(const Communicator& ranks, std::string_view operation, Outcome mine) {
  const auto urgency = static_cast<int>(std::ranges::find(endings, mine.code) - endings.begin());
  double number = Ballot{urgency, ranks.rank()}.number();
  ranks.max(operation, {&number, 1});
  const Ballot winner = Ballot::from(number);
  const ExitCode code = endings.at(winner.urgency);
  if (code == ExitCode::finished) return;
  if (code == ExitCode::bad_input && winner.rank != 0) mine.message += str(" (seen by ", this_rank(), ")");
  ranks.broadcast(operation, mine.message, winner.rank);
  throw Agreed(code, mine.message);
}

// The votes that go on while the work runs.
class Vigil {
 public:
  Vigil(const Communicator& ranks, std::string_view operation) : ranks_(ranks), operation_(operation) {}
  Vigil(const Vigil&) = delete;
  Vigil& operator=(const Vigil&) = delete;
  ~Vigil() { stopping = false; }

  // Returns whether any rank is still busy.
  bool vote(bool busy, bool gave_up) {
    std::array votes{busy ? 1.0 : 0.0, gave_up ? 1.0 : 0.0, stop_ballot(ranks_, 0, 0).number()};
    ranks_.max(operation_, votes);
    request_ = Ballot::from(votes[2]);
    if (votes[1] > 0 || request_.urgency > 0) stopping = true;
    return votes[0] > 0;
  }

  // Short at first, so that short work isn't held up.
  std::chrono::duration<double> pause() const {
    return std::chrono::duration<double>(std::clamp(watch_.seconds() / 16, 0.5e-3, 50e-3));
  }

  Ballot request() const { return request_; }

 private:
  const Communicator& ranks_;
  std::string_view operation_;
  Stopwatch watch_;
  Ballot request_;
};

}  // namespace

void agree(const Communicator& ranks, std::string_view operation, const std::function<void()>& work) {
  settle(ranks, operation, attempt(operation, work));
}

void agree_patiently(const Communicator& ranks, std::string_view operation, const std::function<void()>& work) {
  Vigil vigil(ranks, operation);
  vigil.vote(true, false);  // the work sees an earlier request at its first look
  std::future<Outcome> running = std::async(std::launch::async, [&] { return attempt(operation, work); });
  Outcome outcome;
  do {
    if (!running.valid()) {
      std::this_thread::sleep_for(vigil.pause());
    } else if (running.wait_for(vigil.pause()) == std::future_status::ready) {
      outcome = running.get();
    }
  } while (vigil.vote(running.valid(), outcome.code != ExitCode::finished));

  if (outcome.code == ExitCode::stopped && vigil.request().urgency > 0) outcome.message = stop_reason(vigil.request());
  settle(ranks, operation, outcome);
}

void throw_if_stopping() {
  if (stopping) throw Stopped("a stop was requested");
}

}  // namespace longhaul::cluster
