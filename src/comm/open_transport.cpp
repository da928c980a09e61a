#include <unistd.h>

#include <array>
#include <set>

#include "longhaul/base/log.hpp"
#include "longhaul/cluster/agree.hpp"

#include "comm/choice.hpp"
#include "comm/mpi/mpi_transport.hpp"

#ifdef LONGHAUL_NCCL
#include "comm/nccl/gpu.hpp"
#endif

namespace longhaul::comm {
namespace {

int count_distinct(const std::string& own, const cluster::Communicator& node) {
  const std::vector<std::string> all = node.all_gather("comparing the node's GPUs", own);
  return static_cast<int>(std::set(all.begin(), all.end()).size());
}

}  // namespace

bool chooses_nccl(const std::string& kind, const Hardware& hardware) {
  if (kind == "mpi") return false;
  if (kind != "auto" && kind != "nccl") refuse("transport: '", kind, "' is not one of auto, mpi and nccl");
  if (kind == "auto") {
    if (!hardware.built_with_nccl || !hardware.on_gpus) return false;
    if (hardware.shared) {
      log::warn("ranks share a GPU, so tensors go over MPI, not NCCL; for speed, start one rank for each GPU");
      return false;
    }
  }
  if (!hardware.built_with_nccl) {
    refuse(
        "transport: nccl needs the CUDA build (LONGHAUL_BUILD=cuda), and this is the CPU build; set transport: auto");
  }
  if (!hardware.on_gpus) {
    refuse("transport: nccl needs every rank on a GPU, but the device is the CPU; set transport: auto");
  }
  if (hardware.shared && !hardware.may_share) {
    refuse("transport: nccl needs a whole GPU for each rank, but ranks share one; start fewer ranks, or set ",
           "transport: mpi or share_gpus: true");
  }
  // NCCL would still choose its direct path, and fail to map the other GPU's memory.
  if (hardware.isolated && !hardware.shared) {
    refuse("the ranks of a node are barred from each other's GPUs, as under srun --gpus-per-task, and NCCL needs ",
           "them all. Add --gpu-bind=none to srun, or ask with --gpus-per-node");
  }
  return true;
}

std::string usable_gpu_files(const std::filesystem::path& devices) {
  constexpr int kMostGpus = 64;
  std::string usable;
  for (int number = 0; number < kMostGpus; ++number) {
    const std::string name = str("nvidia", number);
    if (access((devices / name).c_str(), R_OK | W_OK) == 0) usable += name + ' ';  // this asks the cgroup too
  }
  return usable;
}

std::unique_ptr<Transport> open_transport(const std::string& kind, const cluster::Cluster& cluster,
                                          const kernels::Device& device, [[maybe_unused]] double timeout_s,
                                          bool may_share) {
  constexpr std::string_view operation = "choosing the transport";
  Hardware hardware{.on_gpus = device.place().is_cuda(), .may_share = may_share};
  std::string card;
#ifdef LONGHAUL_NCCL
  hardware.built_with_nccl = true;
  if (hardware.on_gpus) card = card_address(device.place());
#endif
  if (hardware.on_gpus) {
    std::array findings{count_distinct(card, cluster.node()) < cluster.node().size() ? 1.0 : 0.0,
                        count_distinct(usable_gpu_files("/dev"), cluster.node()) > 1 ? 1.0 : 0.0};
    cluster.world().max(operation, findings);
    hardware.shared = findings[0] > 0;
    hardware.isolated = findings[1] > 0;
  }

  bool nccl = false;
  cluster::agree(cluster.world(), operation, [&] { nccl = chooses_nccl(kind, hardware); });
#ifdef LONGHAUL_NCCL
  if (nccl) return open_nccl_on_gpu(cluster, device, timeout_s, hardware.shared);
#endif
  return open_mpi_transport(device, !device.place().is_cpu());
}

}  // namespace longhaul::comm
