#include "rundir/run_lock.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <condition_variable>
#include <csignal>
#include <fstream>
#include <mutex>
#include <random>

#include "longhaul/base/hash.hpp"
#include "longhaul/base/stopwatch.hpp"
#include "longhaul/cluster/agree.hpp"
#include "longhaul/io/files.hpp"

#include "base/paths.hpp"
#include "checkpoint/folders.hpp"
#include "cluster/process.hpp"

namespace longhaul::rundir {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view claim_prefix = ".lock1@", stop_prefix = ".stop@";
constexpr int attempts = 20;

// The name of a claim: .lock1@HOST@PID@START@MACHINE@JOB@RANDOM. Its size is 1 once it has won.
struct Claimant {
  std::string host, pid, start, machine, job, token;

  static Claimant of(const fs::path& claim) {
    std::istringstream fields(claim.filename().string().substr(claim_prefix.size()));
    Claimant who;
    for (std::string* field : {&who.host, &who.pid, &who.start, &who.machine, &who.job, &who.token}) {
      std::getline(fields, *field, '@');
    }
    return who;
  }

  std::string name() const { return str(claim_prefix, join(std::vector{host, pid, start, machine, job, token}, "@")); }

  std::string description() const {
    return str("process ", pid, " on ", host, job.empty() ? "" : str(" (Slurm job ", job, ")"));
  }
};

// The same where a process id means the same: one boot of one host, outside containers or in the same one.
std::string this_machine() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  std::error_code ignored;
  return str(std::hex, hash64(str(cluster::host_name(), boot, fs::read_symlink("/proc/self/ns/pid", ignored))));
}

// When the process began, which tells it from a later one with its id. "ended" for a zombie; empty if /proc won't say.
std::string start_time(const std::string& pid) {
  std::string line, state, field;
  std::getline(std::ifstream(str("/proc/", pid, "/stat")), line);
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  fields >> state;
  for (int number = 4; number <= 22; ++number) fields >> field;
  return state == "Z" || state == "X" ? "ended" : field;
}

Claimant this_process() {
  const std::string pid = std::to_string(::getpid());
  const std::optional<int64_t> job = cluster::environment_number("SLURM_JOB_ID");
  return {cluster::host_name(),       pid, start_time(pid), this_machine(), job ? str(*job) : "",
          str(std::random_device()())};
}

// Opening makes NFS ask the server rather than answer from its cache.
std::optional<struct stat> look_at(const fs::path& claim) {
  struct stat status{};
  const int descriptor = ::open(claim.c_str(), O_RDONLY | O_CLOEXEC);
  const bool found = (descriptor >= 0 ? ::fstat(descriptor, &status) : ::stat(claim.c_str(), &status)) == 0;
  if (descriptor >= 0) ::close(descriptor);
  return found ? std::optional(status) : std::nullopt;
}

bool beats(const fs::path& claim, Heartbeat heartbeat) {
  constexpr time_t beyond_any_clock_skew_s = 3600;
  const std::optional<struct stat> first = look_at(claim);
  if (!first || std::time(nullptr) - first->st_mtime > beyond_any_clock_skew_s) return false;
  for (const Stopwatch watch; std::chrono::duration<double>(watch.seconds()) < heartbeat.silence;) {
    cluster::throw_if_stopping();
    std::this_thread::sleep_for(heartbeat.interval / 4);
    const std::optional<struct stat> now = look_at(claim);
    if (!now) return false;
    if (now->st_mtim.tv_sec != first->st_mtim.tv_sec || now->st_mtim.tv_nsec != first->st_mtim.tv_nsec) return true;
  }
  return false;
}

bool is_alive(const fs::path& claim, Heartbeat heartbeat) {
  const Claimant who = Claimant::of(claim);
  const std::optional<int64_t> pid = checkpoint::parse_count(who.pid);
  if (pid && who.machine == this_machine()) {
    const std::string start = start_time(who.pid);
    if (!start.empty()) return start == who.start;
    if (::kill(static_cast<pid_t>(*pid), 0) != 0 && errno == ESRCH) return false;
  }
  return beats(claim, heartbeat);
}

bool has_won(const fs::path& claim) {
  const std::optional<struct stat> status = look_at(claim);
  return status && status->st_size > 0;
}

std::vector<fs::path> named(const fs::path& directory, std::string_view prefix) {
  std::vector<fs::path> entries = checkpoint::entries_of(directory);
  std::erase_if(entries, [&](const fs::path& entry) { return !entry.filename().string().starts_with(prefix); });
  return entries;
}

fs::path stop_file_of(const fs::path& claim) {
  return claim.parent_path() / str(stop_prefix, Claimant::of(claim).token);
}

// `held` is the claim's path through the directory's descriptor, which a move does not change.
void beat(const std::stop_token& stop, const fs::path& claim, const fs::path& held,
          std::chrono::milliseconds interval) {
  const auto touch = [](const fs::path& path) { return ::utimensat(AT_FDCWD, path.c_str(), nullptr, 0) == 0; };
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any wakeup;
  while (!wakeup.wait_for(lock, stop, interval, [&] { return stop.stop_requested(); })) {
    if (touch(held) || touch(claim) || errno != ENOENT) continue;
    // Requeued, the job would make a deleted directory again and train from the start.
    const fs::path directory = claim.parent_path();
    struct stat status{};
    const bool is_deleted = ::stat(held.parent_path().c_str(), &status) == 0 ? status.st_nlink == 0 : errno == ESTALE;
    cluster::print_error(str(cluster::this_rank(), ": the lock on ", directory.string(), " is gone: ",
                             is_deleted ? "the directory was deleted" : "it was deleted, or another job took over"));
    std::_Exit(static_cast<int>(is_deleted ? ExitCode::bad_input : ExitCode::failed));
  }
}

}  // namespace

bool is_claimed(const fs::path& directory) { return !named(directory, claim_prefix).empty(); }

std::optional<Holder> live_holder(const fs::path& directory, Heartbeat heartbeat) {
  for (const fs::path& claim : named(directory, claim_prefix)) {
    if (!has_won(claim) || !is_alive(claim, heartbeat)) continue;
    const Claimant who = Claimant::of(claim);
    return {{who.description(), stop_file_of(claim), who.token}};
  }
  return std::nullopt;
}

// Each job first shows its claim and then looks for others, so of two that start together at least one sees the other.
// If both do, both withdraw and try again after a random pause.
RunLock::RunLock(const fs::path& directory, Heartbeat heartbeat)
    : directory_(directory, io::File::Mode::read), claim_(directory / this_process().name()) {
  std::random_device entropy;
  try {
    for (int attempt = 1; !try_to_claim(heartbeat); ++attempt) {
      if (attempt == attempts) refuse("output_dir: other jobs keep starting in ", directory.string(), "; run only one");
      withdraw();
      claim_ = directory / this_process().name();  // the other job may yet remove the old name as dead
      std::this_thread::sleep_for(heartbeat.interval * (entropy() % 100) / 100);
    }
    beating_ = std::jthread(beat, claim_, held_claim(), heartbeat.interval);
  } catch (const std::exception&) {
    withdraw();
    throw;
  }
}

RunLock::~RunLock() {
  beating_ = {};
  withdraw();
}

fs::path RunLock::stop_file() const { return stop_file_of(claim_); }

std::string RunLock::token() const { return Claimant::of(claim_).token; }

bool RunLock::has_moved() const { return !is_present(claim_) && ::access(held_claim().c_str(), F_OK) == 0; }

fs::path RunLock::held_claim() const { return directory_.descriptor_path() / claim_.filename(); }

bool RunLock::try_to_claim(Heartbeat heartbeat) {
  const fs::path directory = claim_.parent_path();
  // Watching takes long, and a claim that does not beat meanwhile would itself pass for dead: so watch before claiming.
  for (const fs::path& other : named(directory, claim_prefix)) {
    if (!is_alive(other, heartbeat)) {
      fs::remove(other);
      checkpoint::remove_quietly(stop_file_of(other));
    } else if (has_won(other)) {
      refuse("output_dir: ", directory.string(), " is in use by ", Claimant::of(other).description(),
             "; wait for that job, end it with `longhaul stop ", directory.string(), "`, or use another output_dir");
    }
  }
  io::File(claim_, io::File::Mode::replace).finish();
  if (named(directory, claim_prefix) != std::vector{claim_}) return false;
  fs::resize_file(claim_, 1);
  return true;
}

void RunLock::withdraw() const {
  const fs::path claim = has_moved() ? held_claim() : claim_;
  checkpoint::remove_quietly(claim);
  checkpoint::remove_quietly(stop_file_of(claim));
}

}  // namespace longhaul::rundir
