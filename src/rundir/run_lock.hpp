#pragma once

#include <chrono>
#include <filesystem>
#include <optional>
#include <string>
#include <thread>

#include "longhaul/io/files.hpp"

// One live job to a directory, without flock, which cluster file systems often lack or keep to one node. A job claims
// the directory with an empty file whose name says who it is, so that it works on a full disk too. On the same machine
// /proc tells whether that process lives; from elsewhere, that the file's time keeps changing. No clocks need agree.
namespace longhaul::rundir {

struct Heartbeat {
  std::chrono::milliseconds interval{1000};
  std::chrono::milliseconds silence{20'000};  // after which a job on another machine counts as dead
};

struct Holder {
  std::string description;  // "process 4242 on node07 (Slurm job 17)"
  std::filesystem::path stop_file;
  std::string token;  // no other launch has the same
};

bool is_claimed(const std::filesystem::path& directory);  // by anyone, dead or alive

// May watch a holder on another machine for as long as the heartbeat's silence. Changes nothing.
std::optional<Holder> live_holder(const std::filesystem::path& directory, Heartbeat heartbeat = {});

class RunLock {
 public:
  // Refuses a directory that a live job holds, naming it. If the claim is ever taken away, because this process was
  // frozen for so long that another job took it for dead, the process ends at once.
  explicit RunLock(const std::filesystem::path& directory, Heartbeat heartbeat = {});
  RunLock(const RunLock&) = delete;
  RunLock& operator=(const RunLock&) = delete;
  ~RunLock();

  std::filesystem::path stop_file() const;
  std::string token() const;

  // Whether the directory, with the claim in it, is no longer at its path.
  bool has_moved() const;
  std::filesystem::path directory_wherever() const { return directory_.descriptor_path(); }

 private:
  std::filesystem::path held_claim() const;
  bool try_to_claim(Heartbeat heartbeat);
  void withdraw() const;

  io::File directory_;
  std::filesystem::path claim_;
  std::jthread beating_;
};

}  // namespace longhaul::rundir
