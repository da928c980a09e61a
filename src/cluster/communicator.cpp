#include "longhaul/cluster/communicator.hpp"

#include <mpi.h>

#include <algorithm>
#include <chrono>
#include <climits>
#include <exception>
#include <thread>

#include "longhaul/base/error.hpp"
#include "longhaul/base/stopwatch.hpp"
#include "longhaul/cluster/watchdog.hpp"

// No call here checks its result: the cluster's error handler ends the job.
namespace longhaul::cluster {
namespace {

constexpr double spin_s = 300e-6;  // longer than the shortest sleep, or two ranks would take turns oversleeping
constexpr double longest_sleep_s = 2e-3;
constexpr size_t small_message_bytes = size_t{16} << 10U;
constexpr size_t piece_bytes = size_t{64} << 20U;

// `start` begins a nonblocking call. The sleeps add at most a sixteenth to a long wait.
template <class Start>
void await(std::string_view operation, Start&& start) {
  const Waiting waiting(operation);
  const Stopwatch watch;
  MPI_Request request = MPI_REQUEST_NULL;
  start(&request);
  for (int done = 0; MPI_Test(&request, &done, MPI_STATUS_IGNORE), done == 0;) {
    if (const double waited = watch.seconds(); waited > spin_s) {
      std::this_thread::sleep_for(std::chrono::duration<double>(std::min(waited / 16, longest_sleep_s)));
    }
  }
}

void reduce(const Communicator& ranks, std::string_view operation, std::span<double> values, MPI_Op how) {
  if (ranks.size() == 1) return;
  await(operation, [&](MPI_Request* request) {
    MPI_Iallreduce(MPI_IN_PLACE, values.data(), static_cast<int>(values.size()), MPI_DOUBLE, how,
                   MPI_Comm_f2c(ranks.handle()), request);
  });
}

void release(const int* handle) {
  const std::unique_ptr<const int> owned(handle);
  int finalized = 0;
  MPI_Finalized(&finalized);
  if (finalized != 0 || std::uncaught_exceptions() > 0) return;
  MPI_Comm comm = MPI_Comm_f2c(*handle);
  if (comm != MPI_COMM_WORLD && comm != MPI_COMM_SELF) MPI_Comm_free(&comm);
}

}  // namespace

Communicator::Communicator(int handle) : handle_(new int(handle), release) {
  MPI_Comm_rank(MPI_Comm_f2c(handle), &rank_);
  MPI_Comm_size(MPI_Comm_f2c(handle), &size_);
}

Communicator Communicator::split(int color, int key) const {
  constexpr std::string_view operation = "forming a group of ranks";
  barrier(operation);  // splitting spins until all have come
  const Waiting waiting(operation);
  MPI_Comm part = MPI_COMM_NULL;
  MPI_Comm_split(MPI_Comm_f2c(handle()), color, key, &part);
  return Communicator(MPI_Comm_c2f(part));
}

void Communicator::barrier(std::string_view operation) const {
  if (size_ == 1) return;
  await(operation, [&](MPI_Request* request) { MPI_Ibarrier(MPI_Comm_f2c(handle()), request); });
}

void Communicator::broadcast(std::string_view operation, std::span<std::byte> bytes, int root) const {
  if (size_ == 1 || bytes.empty()) return;
  MPI_Comm comm = MPI_Comm_f2c(handle());
  if (bytes.size() <= small_message_bytes) {
    await(operation, [&](MPI_Request* request) {
      MPI_Ibcast(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, root, comm, request);
    });
    return;
  }
  // A large message moves only while its ranks are inside MPI, so they sleep until all have come and then stay awake.
  barrier(operation);
  for (size_t at = 0; at < bytes.size(); at += piece_bytes) {
    const Waiting waiting(operation);
    MPI_Bcast(bytes.data() + at, static_cast<int>(std::min(piece_bytes, bytes.size() - at)), MPI_BYTE, root, comm);
  }
}

void Communicator::broadcast(std::string_view operation, std::string& text, int root) const {
  uint64_t length = text.size();
  broadcast(operation, std::as_writable_bytes(std::span(&length, 1)), root);
  text.resize(length);
  broadcast(operation, std::as_writable_bytes(std::span(text)), root);
}

std::vector<std::string> Communicator::all_gather(std::string_view operation, const std::string& text) const {
  if (size_ == 1) return {text};
  MPI_Comm comm = MPI_Comm_f2c(handle());
  std::vector<uint64_t> lengths(size_, text.size());
  await(operation, [&](MPI_Request* request) {
    MPI_Iallgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, lengths.data(), 1, MPI_UINT64_T, comm, request);
  });

  std::vector<int> counts, offsets;
  uint64_t total = 0;
  for (const uint64_t length : lengths) {
    counts.push_back(static_cast<int>(length));
    offsets.push_back(static_cast<int>(total));
    total += length;
  }
  if (total > INT_MAX) fail(operation, ": the ranks' texts add up to more than 2 GiB");
  std::string joined(total, '\0');
  const Waiting waiting(operation);  // all have come, so spinning is brief
  MPI_Allgatherv(text.data(), counts[rank_], MPI_CHAR, joined.data(), counts.data(), offsets.data(), MPI_CHAR, comm);

  std::vector<std::string> texts(size_);
  for (int rank = 0; rank < size_; ++rank) texts[rank] = joined.substr(offsets[rank], counts[rank]);
  return texts;
}

void Communicator::max(std::string_view operation, std::span<double> values) const {
  reduce(*this, operation, values, MPI_MAX);
}

void Communicator::sum(std::string_view operation, std::span<double> values) const {
  reduce(*this, operation, values, MPI_SUM);
}

}  // namespace longhaul::cluster
