#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <set>
#include <string>

#include "longhaul/comm/group.hpp"

namespace longhaul::test {

struct FakeSite {
  std::string net;  // the element of NCCL's topology that describes its network
  int nodes = 1;
  bool shares_gpus = false;
  std::filesystem::path sysfs = "/nonexistent";
};

// Collective over the world. The product's NCCL transport on host tensors, over a stand-in NCCL. Link
// longhaul_fake_nccl.
//
// The stand-in does nothing until a wait or synchronize(), and then runs all calls up to that one, one at a time, as
// the least helpful GPU would. So a missing wait reads stale data, and calls in an inconsistent order fail. Unlike a
// GPU, it needs a sender to wait too before the ranks meet in a host-side vote. Ranks whose calls differ in
// communicator, kind, type or count get an asynchronous error, which the next synchronize() throws.
std::unique_ptr<comm::Transport> open_fake_nccl_transport(const cluster::Cluster& cluster,
                                                          const kernels::Device& device, const FakeSite& site = {});

// The kinds of call that this rank has made on each communicator. A test clears it.
std::map<std::string, std::set<std::string>>& fake_nccl_calls();

}  // namespace longhaul::test
