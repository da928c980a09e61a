#include <algorithm>
#include <cstdlib>
#include <set>

#include "longhaul/base/log.hpp"
#include "longhaul/cluster/agree.hpp"

#include "comm/choice.hpp"
#include "comm/mpi/mpi_transport.hpp"

#ifdef LONGHAUL_NCCL
#include "comm/nccl/gpu.hpp"
#endif

namespace longhaul::comm {

bool chooses_nccl(const std::string& kind, const Hardware& hardware) {
  if (kind == "mpi") return false;
  if (kind != "auto" && kind != "nccl") refuse("transport: '", kind, "' is not one of auto, mpi and nccl");
  const bool on_gpus = std::ranges::none_of(hardware.gpus, &std::string::empty);
  const bool shared = std::set(hardware.gpus.begin(), hardware.gpus.end()).size() < hardware.gpus.size();

  if (kind == "auto") {
    if (!hardware.built_with_nccl || !on_gpus) return false;
    if (shared)
      log::warn("ranks share a GPU, so tensors go over MPI, not NCCL; for speed, start one rank for each GPU");
    return !shared;
  }
  if (!hardware.built_with_nccl) {
    refuse(
        "transport: nccl needs the CUDA build (LONGHAUL_BUILD=cuda), and this is the CPU build; set transport: auto");
  }
  if (!on_gpus) refuse("transport: nccl needs every rank on a GPU, but the device is the CPU; set transport: auto");
  if (shared && !hardware.nccl_may_share) {
    refuse("transport: nccl needs a GPU for each rank, but ranks share one; start fewer ranks or set transport: mpi");
  }
  return true;
}

std::unique_ptr<Transport> open_transport(const std::string& kind, const cluster::Cluster& cluster,
                                          const kernels::Device& device, [[maybe_unused]] double timeout_s) {
  constexpr std::string_view operation = "choosing the transport";
  Hardware hardware;
  std::string gpu;
#ifdef LONGHAUL_NCCL
  hardware.built_with_nccl = true;
  if (device.place().is_cuda()) gpu = gpu_identity(device.place());
#endif
  hardware.gpus = cluster.world().all_gather(operation, gpu);
  hardware.nccl_may_share =
      std::getenv("NCCL_HOSTID") != nullptr || std::getenv("NCCL_MULTI_RANK_GPU_ENABLE") != nullptr;

  bool nccl = false;
  cluster::agree(cluster.world(), operation, [&] { nccl = chooses_nccl(kind, hardware); });
#ifdef LONGHAUL_NCCL
  if (nccl) return open_nccl_on_gpu(cluster, device, timeout_s);
#endif
  return open_mpi_transport(device, !device.place().is_cpu());
}

}  // namespace longhaul::comm
