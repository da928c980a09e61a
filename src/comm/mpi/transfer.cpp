#include "comm/mpi/transfer.hpp"

#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>

#include "longhaul/base/error.hpp"
#include "longhaul/cluster/watchdog.hpp"

#include "comm/checked_group.hpp"

// No call here checks its result: the cluster's error handler ends the job.
namespace longhaul::comm {
namespace {

using namespace std::chrono_literals;

// Far below MPI's int counts, so that a long transfer keeps completing pieces and is seen to make progress.
constexpr size_t piece_bytes = size_t{8} << 20;

// Without a single-copy mechanism, shared memory moves data only while both sides poll. So poll for longer than a piece
// takes, and only then leave the core to others.
constexpr auto poll_time = 10ms;
constexpr auto nap_time = 50us;

}  // namespace

Transfer::Transfer(cluster::Communicator ranks, int tag, std::string operation)
    : ranks_(std::move(ranks)), tag_(tag), operation_(std::move(operation)) {}

Transfer::~Transfer() {
  // Only while unwinding is anything left. MPI may touch those tensors until it ends, so they are never freed.
  for (Tensor& tensor : tensors_) tensor.unsafeReleaseTensorImpl();
  for (MPI_Request& request : requests_) {
    if (request != MPI_REQUEST_NULL) MPI_Request_free(&request);
  }
}

void Transfer::send(int peer, const Tensor& tensor) { post(peer, tensor, true); }
void Transfer::receive(int peer, const Tensor& tensor) { post(peer, tensor, false); }

void Transfer::post(int peer, const Tensor& tensor, bool is_send) {
  tensors_.push_back(tensor);
  MPI_Comm comm = MPI_Comm_f2c(ranks_.handle());
  const auto bytes = bytes_of(tensor);
  for (size_t start = 0; start < bytes.size(); start += piece_bytes) {
    const int count = static_cast<int>(std::min(piece_bytes, bytes.size() - start));
    MPI_Request* request = &requests_.emplace_back(MPI_REQUEST_NULL);
    expected_bytes_.push_back(is_send ? 0 : count);
    if (is_send) {
      MPI_Isend(&bytes[start], count, MPI_BYTE, peer, tag_, comm, request);
    } else {
      MPI_Irecv(&bytes[start], count, MPI_BYTE, peer, tag_, comm, request);
    }
  }
}

void Transfer::finish() {
  const cluster::Waiting waiting(operation_);
  for (size_t i = 0; i < requests_.size(); ++i) {
    const auto start = std::chrono::steady_clock::now();
    MPI_Status status;
    for (int done = 0; MPI_Test(&requests_[i], &done, &status), done == 0;) {
      if (std::chrono::steady_clock::now() - start < poll_time) {
        std::this_thread::yield();
      } else {
        std::this_thread::sleep_for(nap_time);
      }
    }
    if (expected_bytes_[i] == 0) continue;
    int received = 0;
    MPI_Get_count(&status, MPI_BYTE, &received);
    if (received != expected_bytes_[i]) {
      fail(operation_, ": rank ", status.MPI_SOURCE, " of the group sent ", received, " bytes, not ",
           expected_bytes_[i]);
    }
  }
  requests_.clear();
  expected_bytes_.clear();
  tensors_.clear();
}

}  // namespace longhaul::comm
