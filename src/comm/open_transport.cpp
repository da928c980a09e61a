#include "longhaul/cluster/agree.hpp"

#include "comm/mpi/mpi_transport.hpp"

namespace longhaul::comm {

std::unique_ptr<Transport> open_transport(const std::string& kind, const cluster::Cluster& cluster,
                                          const kernels::Device& device, double /*timeout_s*/) {
  cluster::agree(cluster.world(), "choosing the transport", [&] {
    if (kind != "auto" && kind != "mpi") refuse("transport: ", kind, " is not available; set transport: mpi");
  });
  return open_mpi_transport(device, !device.place().is_cpu());
}

}  // namespace longhaul::comm
