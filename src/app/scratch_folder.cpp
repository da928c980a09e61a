#include "app/scratch_folder.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <string>
#include <system_error>
#include <vector>

namespace longhaul::app {
namespace {

namespace fs = std::filesystem;

constexpr std::array kEndingSignals{SIGINT, SIGHUP, SIGPIPE, SIGTERM};

// Listed beforehand, since a handler may not read a directory. A folder comes after its entries.
std::vector<std::string> scratch_entries;

void remove_scratch_and_die(int signal) {
  for (const std::string& entry : scratch_entries) {
    if (::unlink(entry.c_str()) != 0) ::rmdir(entry.c_str());
  }
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

// A signal that is ignored, as under nohup, or that a library has taken, stays so.
void replace_handlers(void (*from)(int), void (*to)(int)) {
  for (const int signal : kEndingSignals) {
    struct sigaction action = {};
    sigaction(signal, nullptr, &action);
    if (action.sa_handler == from) std::signal(signal, to);
  }
}

}  // namespace

ScratchFolder::ScratchFolder() {
  std::string name = fs::temp_directory_path() / "longhaul-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) throw std::system_error(errno, std::generic_category(), "cannot create " + name);
  path_ = name;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
  replace_handlers(remove_scratch_and_die, SIG_DFL);
}

void ScratchFolder::remove_on_signals() const {
  scratch_entries = {path_.string()};
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(path_)) {
    scratch_entries.push_back(entry.path().string());
  }
  std::ranges::reverse(scratch_entries);
  replace_handlers(SIG_DFL, remove_scratch_and_die);
}

}  // namespace longhaul::app
