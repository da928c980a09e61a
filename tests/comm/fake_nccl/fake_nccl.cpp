#include "comm/fake_nccl.hpp"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <nccl.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <deque>
#include <fstream>
#include <utility>

#include "longhaul/base/error.hpp"

#include "comm/checked_group.hpp"
#include "comm/mpi/transfer.hpp"
#include "comm/nccl/nccl_transport.hpp"

using at::Tensor;
using longhaul::comm::bytes_of;
using longhaul::comm::part_of;
using longhaul::comm::Transfer;

namespace {

enum Tag { set_up_tag, offer_tag, demand_tag, data_tag };
constexpr int64_t note_bytes = 96;

// One message. Both ends describe the call that it belongs to, and the descriptions must be equal.
struct Leg {
  int world_rank;
  std::string note;
  Tensor tensor;  // does not own the caller's memory, as NCCL doesn't
};

// What one kernel would do.
struct Launch {
  std::vector<Leg> sends, receives;
  std::function<void()> after;
};

Tensor to_tensor(std::string note) {
  note.resize(note_bytes);
  return at::from_blob(note.data(), {note_bytes}, at::kChar).clone();
}

std::string last_error;

ncclResult_t reject(ncclResult_t result, std::string reason) {
  last_error = std::move(reason);
  return result;
}

// The process's one GPU and its links to the others.
struct Fabric {
  explicit Fabric(const longhaul::cluster::Communicator& ranks) : world(ranks.split(0, ranks.rank())) {}

  void run_until(int64_t launches) {
    for (; finished < launches && !broken; queue.pop_front()) {
      if (run(queue.front())) {
        ++finished;
      } else {
        broken = true;
      }
    }
  }

  // A send ends only once its receiver has asked for it, however small it is.
  bool run(const Launch& launch) const {
    const std::string operation = launch.sends.empty() ? launch.receives.front().note : launch.sends.front().note;
    Transfer offers_out(world, offer_tag, operation), offers_in(world, offer_tag, operation);
    Transfer demands(world, demand_tag, operation), data(world, data_tag, operation);
    const Tensor demanded = at::empty({std::ssize(launch.sends), note_bytes}, at::kChar);
    const Tensor offered = at::empty({std::ssize(launch.receives), note_bytes}, at::kChar);
    for (int64_t i = 0; const Leg& leg : launch.sends) {
      offers_out.send(leg.world_rank, to_tensor(leg.note));
      demands.receive(leg.world_rank, demanded[i++]);
      data.send(leg.world_rank, leg.tensor.clone());
    }
    for (int64_t i = 0; const Leg& leg : launch.receives) {
      demands.send(leg.world_rank, to_tensor(leg.note));
      offers_in.receive(leg.world_rank, offered[i++]);
    }
    offers_in.finish();
    if (!match(launch.receives, offered)) return false;
    for (const Leg& leg : launch.receives) data.receive(leg.world_rank, leg.tensor);
    demands.finish();
    if (!match(launch.sends, demanded)) return false;
    offers_out.finish();
    data.finish();
    if (launch.after) launch.after();
    return true;
  }

  static bool match(const std::vector<Leg>& legs, const Tensor& notes) {
    for (int64_t i = 0; const Leg& leg : legs) {
      const std::string theirs = static_cast<const char*>(notes[i++].data_ptr());
      if (theirs == leg.note) continue;
      last_error = longhaul::str("this rank called ", leg.note, ", but rank ", leg.world_rank, " called ", theirs);
      return false;
    }
    return true;
  }

  longhaul::cluster::Communicator world;
  std::string net;
  std::deque<Launch> queue;
  int64_t issued = 0;
  std::atomic<int64_t> finished = 0;
  std::atomic<bool> broken = false;
};

std::weak_ptr<Fabric> current_fabric;  // of the transport that last made a stream, as CUDA has a current device

class FakeEvent final : public longhaul::comm::Event {
 public:
  FakeEvent(std::shared_ptr<Fabric> fabric, int64_t launches) : fabric_(std::move(fabric)), launches_(launches) {}
  bool reached() const override { return fabric_->finished >= launches_; }
  void hold_compute() const override { fabric_->run_until(launches_); }

 private:
  std::shared_ptr<Fabric> fabric_;
  int64_t launches_;
};

}  // namespace

struct FakeStream final : longhaul::comm::NcclStream {
  cudaStream_t handle() const override { return self; }
  void follow_compute() override { follows_compute = true; }
  std::unique_ptr<longhaul::comm::Event> record() override { return std::make_unique<FakeEvent>(fabric, launches); }

  FakeStream* self = this;
  std::shared_ptr<Fabric> fabric = current_fabric.lock();
  bool follows_compute = false;
  int64_t launches = 0;  // the fabric's count at this stream's last one
};

struct FakeCommunicator {
  int size() const { return static_cast<int>(world_ranks.size()); }

  std::string note(const char* call, const Tensor& tensor) const {
    const std::string name = longhaul::str(id.world_rank, ".", id.serial);
    longhaul::test::fake_nccl_calls()[name].insert(call);
    return longhaul::str(call, " of ", tensor.numel(), " ", tensor.scalar_type(), " on communicator ", name);
  }

  std::shared_ptr<Fabric> fabric;
  ncclUniqueId id;
  int rank;
  std::vector<int> world_ranks;
  int64_t launches = 0;
};

namespace {

// Between ncclGroupStart and ncclGroupEnd.
struct OpenGroup {
  int depth = 0;
  ncclResult_t result = ncclSuccess;
  ncclComm_t comm = nullptr;
  cudaStream_t stream = nullptr;
  Launch launch;
} open_group;

Tensor view(const void* data, size_t count, ncclDataType_t type) {
  constexpr std::array types = {at::kByte, at::kHalf, at::kFloat, at::kDouble, at::kBFloat16};
  return at::from_blob(const_cast<void*>(data), {static_cast<int64_t>(count)}, types.at(type));
}

ncclResult_t enqueue(Launch launch, ncclComm_t comm, cudaStream_t stream) {
  if (open_group.depth > 0) return reject(ncclInvalidUsage, "a collective inside an open group");
  if (!std::exchange(stream->follows_compute, false)) {
    return reject(ncclInvalidUsage, "the stream did not wait for the compute that makes its input");
  }
  comm->fabric->queue.push_back(std::move(launch));
  comm->launches = stream->launches = ++comm->fabric->issued;
  return ncclSuccess;
}

bool is_apart_or_at(const Tensor& part, const Tensor& whole, int index) {
  const auto inner = bytes_of(part), outer = bytes_of(whole);
  return inner.data() >= outer.data() + outer.size() || outer.data() >= inner.data() + inner.size() ||
         inner.data() == outer.data() + index * inner.size();
}

// Rounds after every term, as a ring does.
ncclResult_t enqueue_sum(const char* call, const Tensor& sent, const Tensor& received, ncclComm_t comm,
                         cudaStream_t stream) {
  const bool scatters = sent.numel() > received.numel();
  if (!is_apart_or_at(received, sent, scatters ? comm->rank : 0)) return reject(ncclInvalidArgument, "buffers overlap");
  const Tensor terms = received.new_empty({comm->size(), received.numel()});
  const std::string note = comm->note(call, received);
  Launch launch;
  for (int peer = 0; peer < comm->size(); ++peer) {
    launch.sends.push_back({comm->world_ranks[peer], note, scatters ? part_of(sent, peer, comm->size()) : sent});
    launch.receives.push_back({comm->world_ranks[peer], note, terms[peer]});
  }
  launch.after = [terms, received] {
    received.copy_(terms[0]);
    for (int64_t peer = 1; peer < terms.size(0); ++peer) received.add_(terms[peer]);
  };
  return enqueue(std::move(launch), comm, stream);
}

ncclResult_t add_message(std::vector<Leg>& legs, const Tensor& tensor, int peer, ncclComm_t comm, cudaStream_t stream) {
  if (open_group.depth == 0) longhaul::fail("ncclSend or ncclRecv outside a group would wait for its peer alone");
  if (peer < 0 || peer >= comm->size()) return open_group.result = reject(ncclInvalidArgument, "no such peer");
  open_group.comm = comm;
  open_group.stream = stream;
  legs.push_back({comm->world_ranks[peer], comm->note("send/receive", tensor), tensor});
  return ncclSuccess;
}

}  // namespace

const char* ncclGetErrorString(ncclResult_t result) {
  return std::array{"no error", "invalid argument", "invalid usage"}.at(result);
}

const char* ncclGetLastError(ncclComm_t /*comm*/) { return last_error.c_str(); }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  static int64_t serial = 0;
  *id = {current_fabric.lock()->world.rank(), ++serial};
  return ncclSuccess;
}

// As in NCCL, the members find one another through the id alone: each reports to the process that made it.
ncclResult_t ncclCommInitRank(ncclComm_t* comm, int size, ncclUniqueId id, int rank) {
  const auto fabric = current_fabric.lock();
  if (id.serial == 0 || rank < 0 || rank >= size) return reject(ncclInvalidArgument, "no such id or rank");
  MPI_Comm world = MPI_Comm_f2c(fabric->world.handle());
  const int maker = static_cast<int>(id.world_rank), tag = data_tag + static_cast<int>(id.serial);
  std::vector<int> world_ranks(size, maker);
  if (fabric->world.rank() == maker) {
    for (int i = 1; i < size; ++i) {
      int member = 0;
      MPI_Status status;
      MPI_Recv(&member, 1, MPI_INT, MPI_ANY_SOURCE, tag, world, &status);
      world_ranks.at(member) = status.MPI_SOURCE;
    }
    for (const int member : world_ranks) {
      if (member != maker) MPI_Send(world_ranks.data(), size, MPI_INT, member, set_up_tag, world);
    }
  } else {
    MPI_Send(&rank, 1, MPI_INT, maker, tag, world);
    MPI_Recv(world_ranks.data(), size, MPI_INT, maker, set_up_tag, world, MPI_STATUS_IGNORE);
  }
  if (const char* file = std::getenv("NCCL_TOPO_DUMP_FILE"); file != nullptr && rank == 0) {
    std::ofstream(file) << "<system version=\"1\">\n  <nic>\n    " << fabric->net << "\n  </nic>\n</system>\n";
  }
  *comm = new FakeCommunicator{fabric, id, rank, world_ranks};
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  *state = comm->fabric->broken ? ncclInvalidUsage : ncclSuccess;
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  const std::unique_ptr<FakeCommunicator> owned(comm);
  return comm->fabric->finished >= comm->launches ? ncclSuccess : reject(ncclInvalidUsage, "work is in flight");
}

ncclResult_t ncclAllReduce(const void* sent, void* received, size_t count, ncclDataType_t type,
                           ncclRedOp_t /*reduction*/, ncclComm_t comm, cudaStream_t stream) {
  return enqueue_sum("ncclAllReduce", view(sent, count, type), view(received, count, type), comm, stream);
}

ncclResult_t ncclReduceScatter(const void* sent, void* received, size_t count_each, ncclDataType_t type,
                               ncclRedOp_t /*reduction*/, ncclComm_t comm, cudaStream_t stream) {
  return enqueue_sum("ncclReduceScatter", view(sent, count_each * comm->size(), type), view(received, count_each, type),
                     comm, stream);
}

ncclResult_t ncclAllGather(const void* sent, void* received, size_t count_each, ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream) {
  const Tensor part = view(sent, count_each, type), whole = view(received, count_each * comm->size(), type);
  if (!is_apart_or_at(part, whole, comm->rank)) return reject(ncclInvalidArgument, "buffers overlap");
  const std::string note = comm->note("ncclAllGather", part);
  Launch launch;
  for (int peer = 0; peer < comm->size(); ++peer) {
    launch.sends.push_back({comm->world_ranks[peer], note, part});
    launch.receives.push_back({comm->world_ranks[peer], note, part_of(whole, peer, comm->size())});
  }
  return enqueue(std::move(launch), comm, stream);
}

ncclResult_t ncclGroupStart() {
  ++open_group.depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  if (open_group.depth == 0) return reject(ncclInvalidUsage, "no group is open");
  if (--open_group.depth > 0) return ncclSuccess;
  OpenGroup group = std::exchange(open_group, {});
  if (group.result != ncclSuccess || group.comm == nullptr) return group.result;
  return enqueue(std::move(group.launch), group.comm, group.stream);
}

ncclResult_t ncclSend(const void* sent, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return add_message(open_group.launch.sends, view(sent, count, type), peer, comm, stream);
}

ncclResult_t ncclRecv(void* received, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return add_message(open_group.launch.receives, view(received, count, type), peer, comm, stream);
}

std::unique_ptr<longhaul::comm::Transport> longhaul::test::open_fake_nccl_transport(const cluster::Cluster& cluster,
                                                                                    const kernels::Device& device,
                                                                                    const FakeSite& site) {
  const auto fabric = std::make_shared<Fabric>(cluster.world());
  fabric->net = site.net;
  current_fabric = fabric;
  const comm::NcclOptions options{
      .timeout_s = 120, .shares_gpus = site.shares_gpus, .nodes = site.nodes, .sysfs = site.sysfs};
  return comm::open_nccl_transport(cluster, device, options, [fabric] {
    current_fabric = fabric;
    return std::make_unique<FakeStream>();
  });
}

std::map<std::string, std::set<std::string>>& longhaul::test::fake_nccl_calls() {
  static std::map<std::string, std::set<std::string>> calls;
  return calls;
}
