#include "longhaul/train/hardware.hpp"

#include <array>
#include <map>

#include "longhaul/base/log.hpp"
#include "longhaul/cluster/agree.hpp"
#include "longhaul/train/gpu_choice.hpp"

#include "train/product_check.hpp"

namespace longhaul::train {
namespace {

constexpr std::string_view kComparing = "comparing the ranks' hardware";

std::vector<int> nodes_of_ranks(const cluster::Cluster& cluster) {
  const cluster::Communicator& world = cluster.world();
  std::array leader{static_cast<double>(world.rank())};
  cluster.node().max(kComparing, leader);
  std::vector<double> leaders(world.size());
  leaders[world.rank()] = leader[0];
  world.sum(kComparing, leaders);
  std::map<double, int> numbers;
  std::vector<int> nodes(world.size());
  for (int rank = 0; rank < world.size(); ++rank) {
    nodes[rank] = numbers.try_emplace(leaders[rank], static_cast<int>(numbers.size())).first->second;
  }
  return nodes;
}

Rates gpu_rates(const kernels::Device& device, const comm::Transport& transport, int node_ranks) {
  constexpr double kSustainedShare = 0.7;  // of a peak, as in the table of models
  const std::string name = device.name();
  const GpuModel* model = find_gpu_model(name);
  Rates rates = (model != nullptr ? *model : usual_gpu_model()).rates;
  if (const double peak = device.peak_flops(at::kBFloat16); model == nullptr && peak > 0) {
    rates.bfloat16 = kSustainedShare * peak;
    rates.float32 = kSustainedShare * device.peak_flops(at::kFloat);
  }
  if (model == nullptr) rates.experts_per_call = 1;
  // Only the table's models are known to have NVLink to all their neighbours, and not as PCIe cards.
  const bool is_card = name.find("PCI") != std::string::npos || name.find("NVL") != std::string::npos;
  if (model == nullptr || is_card) rates.within_node = rates.host_link;
  if (const double node = transport.network().bytes_per_second; node > 0) rates.between_nodes = node / node_ranks;
  if (transport.name() == "mpi") {  // which goes through the host
    rates.within_node = cpu_rates(1).within_node;
    rates.between_nodes = cpu_rates(1).between_nodes;
  }
  return rates;
}

Allocation least_of_all(Allocation own, const cluster::Communicator& world) {
  Rates& rates = own.rates;
  const std::array figures{&own.device_memory,   &*own.host_memory, &rates.bfloat16,
                           &rates.float32,       &rates.memory,     &rates.within_node,
                           &rates.between_nodes, &rates.host_link,  &rates.experts_per_call};
  std::array<double, figures.size()> negated{};
  for (size_t index = 0; index < figures.size(); ++index) negated[index] = -*figures[index];
  world.max(kComparing, negated);
  for (size_t index = 0; index < figures.size(); ++index) *figures[index] = -negated[index];
  return own;
}

}  // namespace

Hardware::Hardware(const RunConfig& config, const cluster::Cluster& cluster) {
  const kernels::GpuSurvey survey = config.device == "cpu" ? kernels::GpuSurvey{} : kernels::survey_gpus();
  const GpuChoice choice = choose_gpu(survey, config.share_gpus, cluster.world(), cluster.node());
  cluster::agree(cluster.world(), "opening the device", [&] {
    device = kernels::open_device({.kind = config.device, .gpu = choice.gpu, .threads = cluster.compute_threads()});
    require_fp8(config, *device);
  });
  std::array sharers{static_cast<double>(choice.sharers)};
  cluster.world().max("comparing the devices", sharers);
  shares_gpus = sharers[0] > 1;
  transport = comm::open_transport(config.transport, cluster, *device, config.collective_timeout_s, config.share_gpus);

  const comm::Network network = transport->network();
  if (!network.name.empty()) log::info("network: NCCL took ", network.name);
  if (!network.fault.empty()) log::warn(network.fault);

  const int node_ranks = cluster.node().size();
  const double host_share = static_cast<double>(cluster::total_host_bytes()) / node_ranks;
  const double own = is_gpu() ? static_cast<double>(device->total_bytes()) / choice.sharers : host_share;
  allocation = least_of_all(
      {.node_of_rank = nodes_of_ranks(cluster),
       .on_gpu = is_gpu(),
       .device_memory = config.device_memory ? static_cast<double>(*config.device_memory) : own,
       .host_memory = host_share,
       .rates = is_gpu() ? gpu_rates(*device, *transport, node_ranks) : cpu_rates(cluster.compute_threads())},
      cluster.world());
}

}  // namespace longhaul::train
