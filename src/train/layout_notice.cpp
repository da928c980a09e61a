#include "train/layout_notice.hpp"

#include <cmath>

#include "longhaul/base/log.hpp"
#include "longhaul/cluster/agree.hpp"
#include "longhaul/plan/nodes.hpp"
#include "longhaul/plan/warnings.hpp"

#include "train/kernel_check.hpp"

namespace longhaul::train {
namespace {

// A run that has begun tries all the same, since a refusal would end its chain of jobs; so does a layout that is given,
// or that only eats into the margin.
void check_fit(const Workload& work, const LayoutChoice& choice, const Allocation& allocation) {
  const Candidate& taken = choice.taken();
  if (taken.fits) return;
  const std::string misfit = describe_misfit(work, allocation, choice);
  const double host = *allocation.host_memory * allocation.most_ranks_on_a_node();
  const bool is_beyond_all =
      taken.memory.total() > allocation.device_memory || (taken.memory.offloaded > 0 && taken.node_bytes > host);
  if (is_beyond_all && !work.run.has_begun && !gives_sizes(work.run)) refuse(misfit);
  log::warn("this ", is_beyond_all ? "will probably" : "may", " run out of memory: ", misfit);
}

void announce(const Workload& work, const LayoutChoice& choice, const Hardware& hardware,
              const cluster::Cluster& cluster) {
  const Candidate& taken = choice.taken();
  const Layout& layout = taken.layout;
  if (!choice.overruled.empty()) log::warn(choice.overruled, ", so this launch chooses its own layout");
  log::info("layout: ", layout.mesh.describe(), " on ", counted(cluster.node_count(), "node"), ", ",
            hardware.device->name(), ", ", hardware.transport->name(), ", ZeRO stage ", layout.zero_stage,
            layout.offload_optimizer ? ", optimizer offloaded" : "",
            layout.offload_activations ? ", activations offloaded" : "", describe_traffic(layout), ", micro-batch ",
            layout.batch.micro);
  log::info("why: ", choice.reason);
  log::info("memory: about ", format_bytes(taken.memory.total()), " a rank of ",
            format_bytes(hardware.allocation.device_memory), ", ", describe_recomputation(layout.fullest()));
  if (layout.batch.idle_share > 0 && !work.evaluates_only) {
    log::info("note: ", counted(layout.mesh.size(Axis::data), "data rank"), " cannot share ",
              counted(layout.batch.global, "row"), " evenly, and will be idle about ",
              fixed(100 * layout.batch.idle_share, 0), "% of the time");
  }
  for (const std::string& warning : warnings_of(work, layout)) log::warn(warning);

  // What is free now plays no part in the choice, which would then differ from launch to launch.
  const double coming = work.on_gpu ? taken.memory.offloaded : taken.memory.total() - taken.memory.runtime;
  const auto free = static_cast<double>(cluster::available_host_bytes());
  if (taken.fits && coming * cluster.node().size() > free) {
    log::warn("this layout needs about ", format_bytes(coming * cluster.node().size()),
              " more of this node's memory, and ", format_bytes(free), " is free. Free more, or ",
              work.on_gpu ? "set offload_optimizer and offload_activations to false" : "set a lower device_memory");
  }
}

}  // namespace

void accept_layout(const Workload& work, const LayoutChoice& choice, const Hardware& hardware,
                   const cluster::Cluster& cluster) {
  cluster::agree_patiently(cluster.world(), "checking that the layout fits", [&] {
    if (cluster.world().is_root()) check_fit(work, choice, hardware.allocation);
  });
  announce(work, choice, hardware, cluster);
  if (!work.on_gpu) return;
  cluster::agree(cluster.world(), "checking the kernels",
                 [&] { check_kernels(*hardware.device, work, choice.taken().layout.mesh); });
}

rundir::Layout record_of(const LayoutChoice& choice, const Hardware& hardware) {
  const Candidate& taken = choice.taken();
  return {.ranks = hardware.allocation.ranks(),
          .nodes = hardware.allocation.nodes(),
          .mesh = taken.layout.describe(),
          .device = hardware.device->name(),
          .recomputation = describe_recomputation(taken.layout.fullest()),
          .reason =
              choice.reason + (choice.overruled.empty() ? "" : "; the given sizes are set aside: " + choice.overruled),
          .micro_batch_size = taken.layout.batch.micro,
          .estimated_bytes = std::llround(taken.memory.total()),
          .estimated_step_seconds = taken.time.total()};
}

}  // namespace longhaul::train
