#include "longhaul/cluster/signals.hpp"

#include <atomic>
#include <csignal>

#include "cluster/process.hpp"

namespace longhaul::cluster {
namespace {

constinit std::atomic<uint64_t> received = 0;  // a bit for each signal number
constinit bool installed = false;
static_assert(std::atomic<uint64_t>::is_always_lock_free);

void note_signal(int signal) { received |= uint64_t{1} << signal; }

}  // namespace

void install_stop_handlers() {
  seconds_since_start();
  struct sigaction action = {};
  action.sa_handler = note_signal;
  action.sa_flags = SA_RESTART;
  sigset_t handled;
  sigemptyset(&handled);
  for (const int signal : {SIGTERM, SIGINT, SIGUSR1, SIGUSR2}) {
    sigaction(signal, &action, nullptr);
    sigaddset(&handled, signal);
  }
  pthread_sigmask(SIG_UNBLOCK, &handled, nullptr);  // a mask is inherited from the launcher
  std::signal(SIGXFSZ, SIG_IGN);  // a file past `ulimit -f` then fails to be written, like one on a full disk
  installed = true;
}

void restore_stop_handlers() {
  if (installed) install_stop_handlers();
}

bool was_signalled(int signal) { return (received & (uint64_t{1} << signal)) != 0; }

}  // namespace longhaul::cluster
