#pragma once

#include <nccl.h>

#include <filesystem>
#include <functional>
#include <memory>
#include <string>

#include "comm/ledger.hpp"

namespace longhaul::comm {

// A stream beside the compute stream: with Event, all that the transport needs of CUDA. The tests' nccl.h has another
// handle type, so their build of the transport and the real one can be linked into one program.
template <class Handle>
class SideStream {
 public:
  virtual ~SideStream() = default;
  virtual Handle handle() const = 0;
  virtual void follow_compute() = 0;  // later work here waits for the compute issued so far
  virtual std::unique_ptr<Event> record() = 0;
};

using NcclStream = SideStream<cudaStream_t>;

struct NcclOptions {
  double timeout_s = 0;
  bool shares_gpus = false;  // on any node
  int nodes = 1;
  std::filesystem::path sysfs = "/sys";
};

// Collective.
std::unique_ptr<Transport> open_nccl_transport(const cluster::Cluster& cluster, const kernels::Device& device,
                                               const NcclOptions& options,
                                               std::function<std::unique_ptr<NcclStream>()> make_stream);

}  // namespace longhaul::comm
