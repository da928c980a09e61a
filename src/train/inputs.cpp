#include "train/inputs.hpp"

#include "longhaul/cluster/agree.hpp"
#include "longhaul/io/hub_cache.hpp"
#include "longhaul/kernels/compare.hpp"
#include "longhaul/train/stage_runner.hpp"

namespace longhaul::train {
namespace {

void check_kernels(const kernels::Device& device, const Workload& work) {
  kernels::ComparedSizes sizes;
  sizes.hidden = work.model.hidden_size;
  sizes.head_size = work.model.head_size;
  sizes.longest_row = max_length_of(work.run, work.model);
  for (const kernels::Comparison& comparison :
       compare_kernels(device.kernels(), device.place(), compute_type(work), sizes)) {
    if (comparison.passed()) continue;
    fail("the ", comparison.kernel, " kernel is off by ", comparison.error, " on ", device.name(),
         ", so training would go wrong; `longhaul selftest` shows more");
  }
}

}  // namespace

Inputs::Inputs(const RunConfig& config, int ranks) : work{resolve_adapter_base(config)} {
  RunConfig& run = work.run;
  directory = io::find_model(run.model);
  work.model = load_model_config(directory, run);
  work.mesh = plan_mesh(run, work.model, ranks);
  work.batch = plan_batch(run, work.mesh.size(Axis::data));
  run.max_length = max_length_of(run, work.model);
  weights = open_initial_weights(directory, work.model, run);
}

void Inputs::take_hardware(const Hardware& hardware, const cluster::Cluster& cluster) {
  work.on_gpu = hardware.is_gpu();
  if (work.on_gpu)
    cluster::agree(cluster.world(), "checking the kernels", [&] { check_kernels(*hardware.device, work); });
}

}  // namespace longhaul::train
