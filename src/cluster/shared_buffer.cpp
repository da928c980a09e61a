#include "longhaul/cluster/shared_buffer.hpp"

#include <mpi.h>

#include <array>
#include <exception>
#include <filesystem>
#include <vector>

#include "longhaul/cluster/agree.hpp"
#include "longhaul/cluster/cluster.hpp"
#include "longhaul/cluster/watchdog.hpp"

// No call here checks its result: an MPI error ends the job.
namespace longhaul::cluster {
namespace {

bool anywhere(const Communicator& ranks, bool holds) {
  std::array<double, 1> vote{holds ? 1.0 : 0.0};
  ranks.max("sizing shared memory", vote);
  return vote[0] > 0;
}

// Collective on the node. A window is a sparse file in /dev/shm, and touching a page that has no room is a SIGBUS.
// Half of the room is left to the transports, which live there too.
bool can_share(const Communicator& node, int64_t size) {
  std::error_code error;
  const auto room = std::filesystem::space("/dev/shm", error).available;
  return node.size() > 1 && size > 0 && !anywhere(node, error || static_cast<uintmax_t>(size) > room / 2);
}

}  // namespace

// A window that the node shares, or else this rank's own bytes.
class SharedBuffer::Memory {
 public:
  Memory(const Communicator& node, int64_t size) : node_(node) {
    if (!can_share(node, size)) {
      own_.resize(size);
      bytes_ = own_;
      return;
    }
    const Waiting waiting("allocating shared memory");
    std::byte* start = nullptr;
    MPI_Win_allocate_shared(node.is_root() ? size : 0, 1, MPI_INFO_NULL, MPI_Comm_f2c(node.handle()),
                            static_cast<void*>(&start), &window_);
    MPI_Aint allocated = 0;
    int unit = 0;
    MPI_Win_shared_query(window_, 0, &allocated, &unit, static_cast<void*>(&start));
    bytes_ = {start, static_cast<size_t>(size)};
  }
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  ~Memory() {
    if (!is_shared() || std::uncaught_exceptions() > 0) return;
    const Waiting waiting("freeing shared memory");
    MPI_Win_free(&window_);
  }

  std::span<std::byte> bytes() const { return bytes_; }
  bool is_written_here() const { return !is_shared() || node_.is_root(); }

  // Makes the writer's bytes visible to the node's other ranks.
  void publish(std::string_view operation) const {
    if (!is_shared()) return;
    node_.barrier(operation);  // sleeps, where the fence would spin
    const Waiting waiting(operation);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window_);
  }

 private:
  bool is_shared() const { return window_ != MPI_WIN_NULL; }

  Communicator node_;
  MPI_Win window_ = MPI_WIN_NULL;
  std::vector<std::byte> own_;
  std::span<std::byte> bytes_;
};

bool SharedBuffer::fits(const Communicator& world, const Communicator& node, int64_t size) {
  const int64_t copies = can_share(node, size) ? 1 : node.size();
  return !anywhere(world, copies * size > available_host_bytes() / 4);  // the model needs the rest
}

SharedBuffer::SharedBuffer(const Communicator& world, const Communicator& node, std::string_view operation,
                           int64_t size, const Fill& fill)
    : memory_(std::make_unique<Memory>(node, size)) {
  agree_patiently(world, operation, [&] {
    if (world.is_root()) fill(memory_->bytes());
  });
  const Communicator writers = world.split(memory_->is_written_here() ? 0 : 1, world.rank());
  if (memory_->is_written_here()) writers.broadcast(operation, memory_->bytes());
  memory_->publish(operation);
}

SharedBuffer::~SharedBuffer() = default;

std::span<const std::byte> SharedBuffer::bytes() const { return memory_->bytes(); }

}  // namespace longhaul::cluster
