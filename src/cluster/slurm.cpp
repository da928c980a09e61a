#include "cluster/slurm.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <csignal>
#include <cstdlib>
#include <ctime>
#include <sstream>
#include <string_view>
#include <vector>

#include "longhaul/base/log.hpp"
#include "longhaul/base/stopwatch.hpp"

#include "cluster/process.hpp"

namespace longhaul::cluster {
namespace {

constexpr double squeue_timeout_s = 5;

std::string read_until_closed(int descriptor, double timeout_s) {
  std::string text;
  for (const Stopwatch watch; watch.seconds() < timeout_s;) {
    pollfd readable{.fd = descriptor, .events = POLLIN};
    if (poll(&readable, 1, 100) <= 0) continue;
    std::array<char, 4096> piece{};
    const ssize_t count = read(descriptor, piece.data(), piece.size());
    if (count <= 0) return text;
    text.append(piece.data(), count);
  }
  return "";
}

// A user's SQUEUE_PARTITION, SQUEUE_STATES or SLURM_CLUSTERS would hide the job, even with --jobs.
std::vector<char*> environment_without_filters() {
  std::vector<char*> kept;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (!text.starts_with("SQUEUE_") && !text.starts_with("SLURM_CLUSTERS=")) kept.push_back(*entry);
  }
  kept.push_back(nullptr);
  return kept;
}

// Empty if the command is missing or too slow.
std::string output_of(std::vector<std::string> command, double timeout_s) {
  std::vector<char*> arguments(command.size() + 1);
  for (size_t i = 0; i < command.size(); ++i) arguments[i] = command[i].data();
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return "";

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  pid_t child = 0;
  const bool started = posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(),
                                    environment_without_filters().data()) == 0;
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);

  std::string output;
  if (started) {
    output = read_until_closed(ends[0], timeout_s);
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
  }
  close(ends[0]);
  return output;
}

}  // namespace

std::optional<int64_t> srun_task_count() {
  // mpirun starts its daemons with srun, and its ranks inherit the variables of that step.
  if (std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr) return std::nullopt;
  // So does a command typed into the shell of `srun --pty`.
  if (std::getenv("SLURM_PTY_PORT") != nullptr && environment_number("SLURM_TASK_PID") != getpid()) return std::nullopt;
  return environment_number("SLURM_STEP_NUM_TASKS");
}

std::optional<int64_t> granted_bytes() {
  const auto number = [](const char* name) {
    return std::clamp<int64_t>(environment_number(name).value_or(0), 0, INT32_MAX);
  };
  const int64_t node = number("SLURM_MEM_PER_NODE");  // in MiB; 0 asks for all
  const int64_t mebibytes = node > 0 ? node : number("SLURM_MEM_PER_CPU") * number("SLURM_CPUS_ON_NODE");
  return mebibytes > 0 ? std::optional(std::min<int64_t>(mebibytes, INT32_MAX) * (1 << 20)) : std::nullopt;
}

std::optional<double> parse_slurm_duration(const std::string& text) {
  if (text == "UNLIMITED") return HUGE_VAL;
  std::istringstream in(text);
  int64_t total = 0, part = 0;
  if (!(in >> total)) return std::nullopt;
  for (char separator = 0; in >> separator;) {
    if ((separator != '-' && separator != ':') || !(in >> part)) return std::nullopt;
    total = total * (separator == '-' ? 24 : 60) + part;
  }
  return static_cast<double>(total);
}

TimeLimit::TimeLimit() : end_s_(HUGE_VAL) {
  if (const auto end = environment_number("SLURM_JOB_END_TIME"); end > 0) {  // from Slurm 23.02
    end_s_ = seconds_since_start() + static_cast<double>(*end - std::time(nullptr));
  } else {
    ask_slurm();
  }
}

bool TimeLimit::is_within(double seconds) {
  constexpr double slack_s = 2;  // Slurm counts whole seconds, so an unchanged limit may seem to move
  if (!is_confirmed_) {
    if (seconds_left() > seconds) return false;
    ask_slurm();
  }
  is_confirmed_ = seconds_left() <= seconds + slack_s;
  return is_confirmed_;
}

void TimeLimit::ask_slurm() {
  const auto job = environment_number("SLURM_JOB_ID");
  if (!job) return;
  // The id of a job array also selects its other jobs.
  std::istringstream lines(
      output_of({"squeue", "--noheader", str("--jobs=", *job), "--format=%A %L"}, squeue_timeout_s));
  for (std::string id, text; lines >> id >> text;) {
    if (const auto left = parse_slurm_duration(text); left && id == str(*job)) {
      end_s_ = seconds_since_start() + *left;
      return;
    }
  }
  if (std::isinf(end_s_)) {
    log::warn("squeue did not say when job ", *job, " ends; to stop in time, use sbatch --signal or set ",
              "exit_duration_in_mins");
  }
}

double TimeLimit::seconds_left() const { return end_s_ - seconds_since_start(); }

}  // namespace longhaul::cluster
