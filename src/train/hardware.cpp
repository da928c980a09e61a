#include "longhaul/train/hardware.hpp"

#include <array>

#include "longhaul/cluster/agree.hpp"

namespace longhaul::train {

Hardware::Hardware(const RunConfig& config, const cluster::Cluster& cluster) {
  cluster::agree(cluster.world(), "opening the device", [&] {
    device = kernels::open_device({config.device, cluster.node().rank(), cluster.compute_threads()});
  });
  const int64_t own = is_gpu() ? device->total_bytes() : cluster::available_host_bytes() / cluster.node().size();
  std::array facts{is_gpu() ? 1.0 : 0.0, is_gpu() ? 0.0 : 1.0,
                   -static_cast<double>(config.device_memory.value_or(own))};
  cluster.world().max("comparing the devices", facts);
  if (facts[0] > 0 && facts[1] > 0) {
    throw cluster::Agreed(ExitCode::bad_input,
                          "device: auto found a GPU on some ranks only; set device to cuda or cpu");
  }
  budget = -facts[2];
  transport = comm::open_transport(config.transport, cluster, *device, config.collective_timeout_s);
}

}  // namespace longhaul::train
