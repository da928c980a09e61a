#undef _FORTIFY_SOURCE  // it would define read() and open() itself

#include "faults.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

namespace {

struct Fault {
  std::string action, argument, path, call, label;
  long at = 1, count = 1L << 40, seen = 0;
};

std::string this_rank() {
  for (const char* name : {"OMPI_COMM_WORLD_RANK", "SLURM_PROCID"}) {
    if (const char* rank = std::getenv(name)) return rank;
  }
  return "0";
}

Fault parse_one(const std::string& text) {
  Fault fault;
  std::istringstream words(text);
  words >> fault.action;
  if (const size_t equals = fault.action.find('='); equals != std::string::npos) {
    fault.argument = fault.action.substr(equals + 1);
    fault.action.resize(equals);
  }
  for (std::string word; words >> word;) {
    const std::string key = word.substr(0, word.find('=')), value = word.substr(word.find('=') + 1);
    if (key == "path") fault.path = value;
    if (key == "call") fault.call = value;
    if (key == "label") fault.label = value;
    if (key == "at") fault.at = std::stol(value);
    if (key == "count") fault.count = std::stol(value);
    if (key == "rank" && value != this_rank()) fault.action.clear();
  }
  return fault;
}

std::vector<Fault> parse(const char* text) {
  std::vector<Fault> faults;
  std::istringstream parts(text == nullptr ? "" : text);
  for (std::string part; std::getline(parts, part, ';');) faults.push_back(parse_one(part));
  return faults;
}

std::mutex mutex;

// Never destroyed: other libraries still remove files at exit.
std::vector<Fault>& armed() {
  static auto* const faults = new std::vector(parse(std::getenv("LONGHAUL_FAULT")));
  return *faults;
}

std::string path_of(int descriptor) {
  std::array<char, 4096> path{};
  const std::string link = "/proc/self/fd/" + std::to_string(descriptor);
  return ::readlink(link.c_str(), path.data(), path.size() - 1) > 0 ? path.data() : "";
}

void hold(const std::string& file) {
  ::close(::open(file.c_str(), O_CREAT | O_WRONLY | O_CLOEXEC, S_IRUSR | S_IWUSR));
  while (::access(file.c_str(), F_OK) == 0) ::usleep(2000);
}

bool concerns(const std::string& action, const std::string& call) {
  if (action == "unreadable") return call == "read";
  if (action == "inodes") return call == "create" || call == "mkdir";
  if (action == "full" || action == "quota") {
    return call == "pwrite" || call == "fsync" || call == "mkdir" || call == "fallocate";
  }
  return !action.empty() && call != "read" && call != "create";
}

// Whether the call is to fail.
bool strikes(const std::string& call, const std::string& path) {
  std::unique_lock lock(mutex);
  std::string held;
  int error = 0;
  for (Fault& fault : armed()) {
    const std::string action = fault.action;
    if (!concerns(action, call)) continue;
    if ((!fault.call.empty() && fault.call != call) || path.find(fault.path) == std::string::npos) continue;
    ++fault.seen;
    if (fault.seen < fault.at || fault.seen >= fault.at + fault.count) continue;
    if (!fault.label.empty()) std::fprintf(stderr, "struck: %s\n", std::exchange(fault.label, {}).c_str());
    if (action == "kill" || action == "signal") {
      std::fprintf(stderr, "fault: %s at %s %s\n", action.c_str(), call.c_str(), path.c_str());
      ::kill(::getpid(), action == "kill" ? SIGKILL : std::stoi(fault.argument));
    } else if (action == "hold") {
      held = std::exchange(fault, {}).argument;
    } else {
      if (action == "unreadable") std::fprintf(stderr, "fault: unreadable %s\n", path.c_str());
      error = action == "quota" ? EDQUOT : action == "full" || action == "inodes" ? ENOSPC : EIO;
    }
  }
  lock.unlock();
  if (!held.empty()) hold(held);
  if (error != 0) errno = error;
  return error != 0;
}

// Reads are many, and come from every library, so the others get by without a look at their path.
bool fails_to_read(int descriptor) {
  static const bool is_armed =
      std::ranges::count(parse(std::getenv("LONGHAUL_FAULT")), "unreadable", &Fault::action) > 0;
  return is_armed && strikes("read", path_of(descriptor));
}

template <class Result = int, class... Arguments>
Result guarded(const char* symbol, const char* call, const std::string& path, Arguments... arguments) {
  if (strikes(call, path)) return -1;
  return reinterpret_cast<Result (*)(Arguments...)>(::dlsym(RTLD_NEXT, symbol))(arguments...);
}

}  // namespace

extern "C" {

void arm_fault(const char* fault) {
  const std::scoped_lock lock(mutex);
  armed() = parse(fault);
}

bool fault_has_struck() {
  const std::scoped_lock lock(mutex);
  return std::ranges::any_of(armed(), [](const Fault& fault) { return fault.seen >= fault.at; });
}

int open(const char* path, int flags, ...) {
  static const auto real = reinterpret_cast<int (*)(const char*, int, ...)>(::dlsym(RTLD_NEXT, "open"));
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  const bool creates = (flags & O_CREAT) != 0 && ::access(path, F_OK) != 0;
  return creates && strikes("create", path) ? -1 : real(path, flags, mode);
}
ssize_t pwrite(int file, const void* data, size_t size, off_t offset) {
  return guarded<ssize_t>("pwrite", "pwrite", path_of(file), file, data, size, offset);
}
ssize_t read(int file, void* out, size_t size) {
  static const auto real = reinterpret_cast<decltype(&read)>(::dlsym(RTLD_NEXT, "read"));
  return fails_to_read(file) ? -1 : real(file, out, size);
}
ssize_t pread(int file, void* out, size_t size, off_t offset) {
  static const auto real = reinterpret_cast<decltype(&pread)>(::dlsym(RTLD_NEXT, "pread"));
  return fails_to_read(file) ? -1 : real(file, out, size, offset);
}
int fallocate(int file, int mode, off_t offset, off_t size) {
  return guarded("fallocate", "fallocate", path_of(file), file, mode, offset, size);
}
int fsync(int file) { return guarded("fsync", "fsync", path_of(file), file); }
int ftruncate(int file, off_t size) noexcept { return guarded("ftruncate", "ftruncate", path_of(file), file, size); }
int mkdir(const char* path, mode_t mode) noexcept { return guarded("mkdir", "mkdir", path, path, mode); }
int rename(const char* from, const char* to) noexcept { return guarded("rename", "rename", from, from, to); }
int unlink(const char* path) noexcept { return guarded("unlink", "unlink", path, path); }
int remove(const char* path) noexcept { return guarded("remove", "unlink", path, path); }
int unlinkat(int folder, const char* name, int flags) noexcept {
  return guarded("unlinkat", "unlink", path_of(folder) + '/' + name, folder, name, flags);
}
}
