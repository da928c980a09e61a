#pragma once

#include <mpi.h>

#include <string>
#include <vector>

#include "longhaul/comm/group.hpp"

namespace longhaul::comm {

// Point-to-point messages of host tensors, in flight together. It keeps the tensors alive.
// Messages with the same tag between two ranks match in the order in which they were posted.
class Transfer {
 public:
  Transfer(cluster::Communicator ranks, int tag, std::string operation);
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;
  ~Transfer();

  void send(int peer, const Tensor& tensor);
  void receive(int peer, const Tensor& tensor);

  // Waits for all that was posted. More may be posted afterwards.
  void finish();

 private:
  void post(int peer, const Tensor& tensor, bool is_send);

  cluster::Communicator ranks_;
  int tag_;
  std::string operation_;
  std::vector<Tensor> tensors_;
  std::vector<MPI_Request> requests_;
  std::vector<int> expected_bytes_;  // for each request; 0 for a send
};

}  // namespace longhaul::comm
