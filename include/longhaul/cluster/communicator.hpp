#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace longhaul::cluster {

// An MPI communicator for host-side traffic. Copies share the handle. Every call is collective; `operation` names it
// if it stalls. Long waits sleep rather than spin, so that a waiting rank leaves its core to a working one.
class Communicator {
 public:
  explicit Communicator(int handle);  // takes over an MPI_Comm_c2f handle

  int rank() const { return rank_; }
  int size() const { return size_; }
  bool is_root() const { return rank_ == 0; }
  int handle() const { return *handle_; }  // for MPI_Comm_f2c

  // The ranks that pass the same color, ordered by key.
  Communicator split(int color, int key) const;

  void barrier(std::string_view operation) const;
  void broadcast(std::string_view operation, std::span<std::byte> bytes, int root = 0) const;  // of any size
  void broadcast(std::string_view operation, std::string& text, int root = 0) const;
  std::vector<std::string> all_gather(std::string_view operation, const std::string& text) const;
  void max(std::string_view operation, std::span<double> values) const;
  void sum(std::string_view operation, std::span<double> values) const;

 private:
  std::shared_ptr<const int> handle_;
  int rank_ = 0, size_ = 1;
};

}  // namespace longhaul::cluster
