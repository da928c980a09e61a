#include "longhaul/train/hardware.hpp"

#include <array>

#include "longhaul/base/log.hpp"
#include "longhaul/cluster/agree.hpp"
#include "longhaul/train/gpu_choice.hpp"

namespace longhaul::train {

Hardware::Hardware(const RunConfig& config, const cluster::Cluster& cluster) {
  const kernels::GpuSurvey survey = config.device == "cpu" ? kernels::GpuSurvey{} : kernels::survey_gpus();
  const GpuChoice choice = choose_gpu(survey, config.share_gpus, cluster.world(), cluster.node());
  cluster::agree(cluster.world(), "opening the device", [&] {
    device = kernels::open_device({.kind = config.device, .gpu = choice.gpu, .threads = cluster.compute_threads()});
  });
  const int64_t own =
      is_gpu() ? device->total_bytes() / choice.sharers : cluster::available_host_bytes() / cluster.node().size();
  std::array facts{-static_cast<double>(config.device_memory.value_or(own)), static_cast<double>(choice.sharers)};
  cluster.world().max("comparing the devices", facts);
  budget = -facts[0];
  shares_gpus = facts[1] > 1;
  transport = comm::open_transport(config.transport, cluster, *device, config.collective_timeout_s, config.share_gpus);

  const comm::Network network = transport->network();
  if (!network.name.empty()) log::info("network: NCCL took ", network.name);
  if (!network.fault.empty()) log::warn(network.fault);
}

}  // namespace longhaul::train
