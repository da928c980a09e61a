#pragma once

#include <memory>
#include <string>
#include <vector>

#include "longhaul/cluster/cluster.hpp"
#include "longhaul/kernels/device.hpp"

namespace longhaul::comm {

using at::Tensor;
using kernels::Pending;

struct Message {
  int peer = 0;  // another rank of the group
  Tensor tensor;
};

// Tensor collectives among some ranks. Tensors are contiguous, and may be empty. All members make the same calls in the
// same order, across all their groups, and leave the tensors alone until they have waited.
// `whole` is size() equal parts; `part` may be this rank's own part of it, in place.
class Group {
 public:
  virtual ~Group() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  virtual Pending all_reduce(const Tensor& values) = 0;  // sums, in place
  virtual Pending all_gather(const Tensor& whole, const Tensor& part) = 0;
  virtual Pending reduce_scatter(const Tensor& part, const Tensor& whole) = 0;  // sums
  virtual Pending all_to_all(const Tensor& received, const Tensor& sent) = 0;   // never in place

  // Only the ranks named take part. Messages between two ranks match in order. On NCCL a send holds up later calls
  // until its receive runs, so order the calls as if each blocked: messages that cross belong in one exchange.
  virtual Pending exchange(const std::vector<Message>& sends, const std::vector<Message>& receives) = 0;
};

// What carries tensors between nodes.
struct Network {
  std::string name;             // "RDMA on mlx5_0"; empty where the transport cannot tell, or has no use for one
  std::string fault;            // if it is much slower than the nodes' cards allow
  double bytes_per_second = 0;  // that the cards of rank 0's node state, together; 0 if unknown
};

// Makes groups of one kind: MPI or NCCL. It must outlive them.
class Transport {
 public:
  virtual ~Transport() = default;

  virtual std::string name() const = 0;
  virtual Network network() const { return {}; }  // the same on all ranks

  // Collective over `ranks`. `label` names the group in errors.
  virtual std::unique_ptr<Group> make_group(const cluster::Communicator& ranks, const std::string& label) = 0;

  // The host waits for all device work so far. Throws, naming the operation, if a collective fails or times out.
  virtual void synchronize() = 0;
};

// Collective. `kind` is the key `transport`: auto, mpi or nccl. `device` must outlive the result. `may_share` is the
// key `share_gpus`. A choice that cannot work is thrown as cluster::Agreed.
std::unique_ptr<Transport> open_transport(const std::string& kind, const cluster::Cluster& cluster,
                                          const kernels::Device& device, double timeout_s, bool may_share = false);

}  // namespace longhaul::comm
