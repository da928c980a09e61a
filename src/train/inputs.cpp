#include "train/inputs.hpp"

#include "longhaul/cluster/agree.hpp"
#include "longhaul/io/hub_cache.hpp"

#include "config/ms_swift.hpp"
#include "train/kernel_check.hpp"

namespace longhaul::train {

Inputs::Inputs(const RunConfig& config, int ranks) : work{weights::resolve_adapter_base(config)} {
  RunConfig& run = work.run;
  directory = io::find_model(run.model);
  work.model = load_model_spec(directory, run);
  work.mesh = plan_mesh(run, work.model, ranks);
  work.batch = plan_batch(run, work.mesh.size(Axis::data));
  run.max_length = max_length_of(run, work.model);
  weights = weights::open_initial_weights(directory, work.model, run);
}

void Inputs::check_new_run() const {
  ms_swift::check_tuner_is_meant(work.run);
  load_model_spec(directory, work.run);  // for its check of rope_scaling
}

void Inputs::take_hardware(const Hardware& hardware, const cluster::Cluster& cluster) {
  work.on_gpu = hardware.is_gpu();
  if (work.on_gpu)
    cluster::agree(cluster.world(), "checking the kernels", [&] { check_kernels(*hardware.device, work); });
}

}  // namespace longhaul::train
