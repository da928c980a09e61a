// Usage: cluster_driver SCENE [ARGUMENT]. Plays a scene that ends or signals a process, as a command would.
#include <mpi.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <iostream>
#include <map>

#include "longhaul/base/log.hpp"
#include "longhaul/base/stopwatch.hpp"
#include "longhaul/cluster/agree.hpp"
#include "longhaul/cluster/signals.hpp"
#include "longhaul/cluster/stop_vote.hpp"
#include "longhaul/cluster/watchdog.hpp"

namespace {

using namespace longhaul;
using namespace longhaul::cluster;

void before_libraries_load(int argc, char** argv, char** /*environment*/) {
  install_stop_handlers();
  if (argc > 1 && std::string_view(argv[1]) == "early_signal") raise(SIGUSR2);
}
[[gnu::used, gnu::section(".preinit_array")]] const auto preinit = &before_libraries_load;

void describe(const Cluster& cluster, const std::string& /*unused*/) {
  log::info(counted(cluster.world().size(), "rank"), " of ", counted(cluster.compute_threads(), "thread"), ", ",
            counted(usable_cores(), "core"));
}

void print_vote(const Cluster& cluster, const std::string& /*unused*/) {
  std::cout << StopVote(cluster.world(), {}).vote(0, 0).value_or("none") + '\n' << std::flush;
}

// Each signal outranks the one before, and comes twice to one rank.
void signal_one_rank(const Cluster& cluster, const std::string& /*unused*/) {
  print_vote(cluster, "");
  for (const int signal : {SIGUSR1, SIGUSR2, SIGINT, SIGTERM}) {
    for (int repeat = 0; repeat < 2 && cluster.world().rank() == 1; ++repeat) raise(signal);
    print_vote(cluster, "");
  }
}

void signal_patient_work(const Cluster& cluster, const std::string& /*unused*/) {
  agree_patiently(cluster.world(), "preparing", [&] {
    if (cluster.world().rank() == 1) raise(SIGUSR1);
    for (; cluster.world().is_root(); usleep(1000)) throw_if_stopping();
  });
}

// Rank 1 freezes, rank 2 never comes, and rank 3 comes late and waits somewhere else.
void stall(const Cluster& cluster, const std::string& meeting_place) {
  const int rank = cluster.world().rank();
  const Communicator pair = cluster.world().split(rank / 2, rank);
  const Watchdog watchdog(cluster, 4, meeting_place);
  if (rank == 1) raise(SIGSTOP);
  if (rank == 2) sleep(1000);
  if (rank == 3) sleep(3);
  pair.barrier(rank == 0 ? "the first barrier" : "the second barrier");
}

void abort_on_one_rank(const Cluster& cluster, const std::string& /*unused*/) {
  if (cluster.world().rank() == 1) cluster.abort("the disk is gone");
  cluster.world().barrier("waiting for rank 1");
}

void misuse_mpi(const Cluster& cluster, const std::string& /*unused*/) {
  const Communicator group = cluster.world().split(0, 0);
  const Waiting waiting("sending to nobody");
  MPI_Send(nullptr, 0, MPI_BYTE, group.size(), 0, MPI_Comm_f2c(group.handle()));
}

void time_votes(const Cluster& cluster, const std::string& count) {
  StopVote stop(cluster.world(), {.duration_s = 1e9, .stop_file = "no such file"});
  const int votes = std::stoi(count);
  const Stopwatch watch;
  for (int i = 0; i < votes; ++i) stop.vote(1, 1);
  log::info(fixed(watch.seconds() / votes * 1e6, 1), " microseconds a vote");
}

ExitCode play(const Cluster& cluster, const std::string& scene, const std::string& argument) {
  const std::map<std::string, decltype(&describe)> scenes{{"describe", describe},
                                                          {"early_signal", print_vote},
                                                          {"signals", signal_one_rank},
                                                          {"patient_signal", signal_patient_work},
                                                          {"stall", stall},
                                                          {"abort", abort_on_one_rank},
                                                          {"mpi_error", misuse_mpi},
                                                          {"time_votes", time_votes}};
  try {
    scenes.at(scene)(cluster, argument);
  } catch (const Agreed& agreed) {
    log::line(agreed.what());
    return agreed.code();
  }
  return ExitCode::finished;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    const Cluster cluster;
    return static_cast<int>(play(cluster, argc > 1 ? argv[1] : "describe", argc > 2 ? argv[2] : ""));
  } catch (const InputError& error) {
    log::line(error.what());
    return static_cast<int>(ExitCode::bad_input);
  }
}
