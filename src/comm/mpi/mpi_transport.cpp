#include "comm/mpi/mpi_transport.hpp"

#include <utility>

#include "comm/checked_group.hpp"

namespace longhaul::comm {
namespace {

class MpiTransport final : public Transport {
 public:
  MpiTransport(const kernels::Device& device, bool staged) : device_(device), staged_(staged) {}

  std::string name() const override { return "mpi"; }

  std::unique_ptr<Group> make_group(const cluster::Communicator& ranks, const std::string& label) override {
    std::unique_ptr<Group> wire;
    if (ranks.size() > 1) wire = host_group(ranks, label);
    if (wire && staged_) wire = staged_group(std::move(wire), device_);
    return checked_group(std::move(wire), device_.place(), label);
  }

  // The device never waits for another rank: the host does, in Pending::wait.
  void synchronize() override {
    device_.synchronize([] {});
  }

 private:
  const kernels::Device& device_;
  bool staged_;
};

}  // namespace

std::unique_ptr<Transport> open_mpi_transport(const kernels::Device& device, bool staged) {
  return std::make_unique<MpiTransport>(device, staged);
}

}  // namespace longhaul::comm
