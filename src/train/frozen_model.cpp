#include "longhaul/train/frozen_model.hpp"

#include "longhaul/checkpoint/weights_digest.hpp"
#include "longhaul/cluster/agree.hpp"
#include "longhaul/shards/stored_state.hpp"

namespace longhaul::train {

FrozenModel::FrozenModel(const Workload& work, const Layout& layout, const Groups& groups,
                         const kernels::Device& device, Timers& timers)
    : work_(work.of_frozen_model()),
      layout_(layout.of_frozen_model()),
      decoder_(work_.model, layout_.stages[groups.pipeline->rank()].stage,
               {groups.tensor->rank(), groups.tensor->size()}, work_.tuning(),
               {.rank = groups.experts->rank(), .size = groups.experts->size()}),
      store_(decoder_.params.units, groups.for_store(), layout_.zero_stage,
             at::device(device.place()).dtype(compute_type(work_)), device.kernels()),
      runner_(work_, layout_, decoder_, store_, groups, device, timers) {}

std::string FrozenModel::load(const weights::Source& source, const cluster::Communicator& ranks) {
  checkpoint::WeightsDigest digest;
  runner_.take_tower_from(source);
  cluster::agree_patiently(ranks, "loading the second model's weights",
                           [&] { digest.sum = shards::load_frozen(source, store_); });
  store_.publish_all();
  settle();
  return digest.over(ranks).hex();
}

}  // namespace longhaul::train
