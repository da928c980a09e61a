#include "comm/nccl/nccl_transport.hpp"

#include <cstdlib>
#include <exception>
#include <optional>
#include <span>
#include <utility>

#include "longhaul/base/error.hpp"
#include "longhaul/cluster/agree.hpp"
#include "longhaul/cluster/watchdog.hpp"
#include "longhaul/io/files.hpp"

#include "comm/checked_group.hpp"
#include "comm/network.hpp"

namespace longhaul::comm {
namespace {

std::string explain(ncclResult_t result) {
  const std::string detail = ncclGetLastError(nullptr);
  return std::string(ncclGetErrorString(result)) + (detail.empty() ? "" : ": " + detail);
}

void check(ncclResult_t result, const std::string& operation) {
  if (result != ncclSuccess) fail(operation, " failed: ", explain(result));
}

std::string fault_of(ncclComm_t comm) {
  ncclResult_t state = ncclSuccess;
  const ncclResult_t asked = ncclCommGetAsyncError(comm, &state);
  if (asked != ncclSuccess) return explain(asked);
  return state == ncclSuccess ? "" : explain(state);
}

// Only sums need a type. All else moves as bytes.
ncclDataType_t sum_type(const Tensor& tensor) {
  switch (tensor.scalar_type()) {
    case at::kDouble:
      return ncclFloat64;
    case at::kFloat:
      return ncclFloat32;
    case at::kBFloat16:
      return ncclBfloat16;
    case at::kHalf:
      return ncclFloat16;
    default:
      fail("NCCL cannot sum ", tensor.scalar_type());
  }
}

// One communicator and one stream, so that one group's traffic overlaps another's.
class NcclGroup final : public Group {
 public:
  NcclGroup(const cluster::Communicator& ranks, std::string label, std::unique_ptr<NcclStream> stream, Ledger& ledger,
            const cluster::Cluster& cluster, const kernels::Device& device)
      : rank_(ranks.rank()),
        size_(ranks.size()),
        label_(std::move(label)),
        stream_(std::move(stream)),
        ledger_(ledger),
        cluster_(cluster),
        device_(device) {
    const std::string operation = describe("set-up");
    ncclUniqueId id{};
    if (ranks.is_root()) check(ncclGetUniqueId(&id), operation);
    ranks.broadcast(operation, std::as_writable_bytes(std::span(&id, 1)));
    const cluster::Waiting waiting(operation);
    check(ncclCommInitRank(&comm_, size_, id, rank_), operation);
  }

  NcclGroup(const NcclGroup&) = delete;
  NcclGroup& operator=(const NcclGroup&) = delete;

  // While unwinding, the other ranks may never come: the communicator is left for the process's end.
  ~NcclGroup() override {
    if (std::uncaught_exceptions() > 0) return;
    try {
      ledger_.synchronize(device_);
      const std::string operation = describe("teardown");
      const cluster::Waiting waiting(operation);
      check(ncclCommDestroy(comm_), operation);
    } catch (const std::exception& error) {
      cluster_.abort(error.what());
    }
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  Pending all_reduce(const Tensor& values) override {
    return issue("all_reduce", {values}, [&] {
      return ncclAllReduce(values.data_ptr(), values.data_ptr(), values.numel(), sum_type(values), ncclSum, comm_,
                           stream_->handle());
    });
  }

  Pending all_gather(const Tensor& whole, const Tensor& part) override {
    return issue("all_gather", {whole, part}, [&] {
      return ncclAllGather(part.data_ptr(), whole.data_ptr(), part.nbytes(), ncclUint8, comm_, stream_->handle());
    });
  }

  Pending reduce_scatter(const Tensor& part, const Tensor& whole) override {
    return issue("reduce_scatter", {part, whole}, [&] {
      return ncclReduceScatter(whole.data_ptr(), part.data_ptr(), part.numel(), sum_type(part), ncclSum, comm_,
                               stream_->handle());
    });
  }

  Pending all_to_all(const Tensor& received, const Tensor& sent) override {
    std::vector<Message> sends, receives;
    for (int peer = 0; peer < size_; ++peer) {  // NCCL copies this rank's own part
      sends.push_back({peer, part_of(sent, peer, size_)});
      receives.push_back({peer, part_of(received, peer, size_)});
    }
    return issue("all_to_all", {received, sent}, [&] { return post_together(sends, receives); });
  }

  Pending exchange(const std::vector<Message>& sends, const std::vector<Message>& receives) override {
    std::vector<Tensor> tensors;
    for (const auto* messages : {&sends, &receives}) {
      for (const Message& message : *messages) tensors.push_back(message.tensor);
    }
    return issue("exchange", std::move(tensors), [&] { return post_together(sends, receives); });
  }

 private:
  std::string describe(const char* operation) const { return str("NCCL ", operation, " in the ", label_, " group"); }

  Pending issue(const char* name, std::vector<Tensor> tensors, const std::function<ncclResult_t()>& call) {
    std::string operation = describe(name);
    stream_->follow_compute();
    {
      const cluster::Waiting waiting(operation);  // a call blocks while it first connects to a peer
      check(call(), operation);
    }
    return ledger_.add(
        {std::move(operation), stream_->record(), [comm = comm_] { return fault_of(comm); }, std::move(tensors)});
  }

  // A send ends only once its receive runs, so all must run at once. If any call fails, so does ncclGroupEnd.
  ncclResult_t post_together(const std::vector<Message>& sends, const std::vector<Message>& receives) const {
    if (const ncclResult_t started = ncclGroupStart(); started != ncclSuccess) return started;
    for (const auto& [peer, tensor] : sends) {
      ncclSend(tensor.data_ptr(), tensor.nbytes(), ncclUint8, peer, comm_, stream_->handle());
    }
    for (const auto& [peer, tensor] : receives) {
      ncclRecv(tensor.data_ptr(), tensor.nbytes(), ncclUint8, peer, comm_, stream_->handle());
    }
    return ncclGroupEnd();
  }

  int rank_, size_;
  std::string label_;
  std::unique_ptr<NcclStream> stream_;
  Ledger& ledger_;
  const cluster::Cluster& cluster_;
  const kernels::Device& device_;
  ncclComm_t comm_ = nullptr;
};

// A communicator of this rank alone. NCCL has no call that names its network, but describes the machine in a file when
// it makes a communicator. This one then stays, because NCCL unloads a site's plugin with the last.
class Probe {
 public:
  Probe() {
    constexpr const char* kVariable = "NCCL_TOPO_DUMP_FILE";
    const std::string operation = "starting NCCL";
    ncclUniqueId id{};
    check(ncclGetUniqueId(&id), operation);  // also copies nccl.conf into the environment
    const char* given = std::getenv(kVariable);
    const std::string users_file = given == nullptr ? "" : given;
    const io::File dump = io::File::in_memory();
    setenv(kVariable, dump.path().c_str(), 1);
    const ncclResult_t result = ncclCommInitRank(&comm_, 1, id, 0);
    users_file.empty() ? unsetenv(kVariable) : setenv(kVariable, users_file.c_str(), 1);
    check(result, operation);
    topology_ = io::read_file(dump.path());
  }

  Probe(const Probe&) = delete;
  Probe& operator=(const Probe&) = delete;

  ~Probe() {
    if (std::uncaught_exceptions() == 0) ncclCommDestroy(comm_);
  }

  const std::string& topology() const { return topology_; }

 private:
  ncclComm_t comm_ = nullptr;
  std::string topology_;
};

class NcclTransport final : public Transport {
 public:
  NcclTransport(const cluster::Cluster& cluster, const kernels::Device& device, const NcclOptions& options,
                std::function<std::unique_ptr<NcclStream>()> make_stream)
      : cluster_(cluster), device_(device), make_stream_(std::move(make_stream)), ledger_(options.timeout_s) {
    if (cluster.world().size() == 1) return;
    Network own;
    cluster::agree(cluster.world(), "finding the network", [&] {
      const cluster::Waiting waiting("starting NCCL");
      own = find_network(probe_.emplace().topology(), options.sysfs);
    });
    network_ = gather_networks(own, cluster, options.nodes);
  }

  std::string name() const override { return "nccl"; }
  Network network() const override { return network_; }

  std::unique_ptr<Group> make_group(const cluster::Communicator& ranks, const std::string& label) override {
    std::unique_ptr<Group> wire;
    if (ranks.size() > 1) wire = std::make_unique<NcclGroup>(ranks, label, make_stream_(), ledger_, cluster_, device_);
    return checked_group(std::move(wire), device_.place(), label);
  }

  void synchronize() override { ledger_.synchronize(device_); }

 private:
  const cluster::Cluster& cluster_;
  const kernels::Device& device_;
  std::function<std::unique_ptr<NcclStream>()> make_stream_;
  Ledger ledger_;
  std::optional<Probe> probe_;
  Network network_;
};

// NCCL refuses two ranks on one card of one host, so each rank poses as a host. They then talk over the network.
void pose_as_hosts(const cluster::Cluster& cluster, int nodes) {
  const int rank = cluster.world().rank();
  setenv("NCCL_HOSTID", str("rank-", rank, '-', cluster.host(rank)).c_str(), 1);
  setenv("NCCL_MNNVL_ENABLE", "0", 1);  // NVLink between hosts would join the card to itself
  if (nodes > 1) return;
  setenv("NCCL_NET", "Socket", 1);
  setenv("NCCL_SOCKET_IFNAME", "lo", 1);
}

}  // namespace

std::unique_ptr<Transport> open_nccl_transport(const cluster::Cluster& cluster, const kernels::Device& device,
                                               const NcclOptions& options,
                                               std::function<std::unique_ptr<NcclStream>()> make_stream) {
  // Kernels of several communicators then start in the order of the calls, which all ranks share. Otherwise two ranks
  // may each fill their GPU with a kernel that waits for the other. They still overlap, from CUDA 12.3.
  setenv("NCCL_LAUNCH_ORDER_IMPLICIT", "1", 0);
  // A nonblocking call could return before its kernel is in the stream, and the event after it would come too early.
  setenv("NCCL_COMM_BLOCKING", "1", 1);
  if (options.shares_gpus) pose_as_hosts(cluster, options.nodes);
  return std::make_unique<NcclTransport>(cluster, device, options, std::move(make_stream));
}

}  // namespace longhaul::comm
