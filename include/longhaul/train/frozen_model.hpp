#pragma once

#include <string>

#include "longhaul/train/stage_runner.hpp"
#include "longhaul/weights/source.hpp"

namespace longhaul::train {

// Workload::frozen on the trainer's ranks, where it only runs forward. It has its own stages, and its weights are held
// as any frozen weights are.
class FrozenModel {
 public:
  // `work` and `layout` are the trainer's. The last three arguments must outlive this.
  FrozenModel(const Workload& work, const Layout& layout, const Groups& groups, const kernels::Device& device,
              Timers& timers);

  // Collective. Failures, and a request to stop, are thrown as cluster::Agreed. Returns the weights' digest.
  std::string load(const weights::Source& source, const cluster::Communicator& ranks);

  StageRunner& runner() { return runner_; }
  void settle() { store_.settle(); }

 private:
  const Workload work_;
  const Layout layout_;
  nn::Decoder decoder_;
  shards::ParamStore store_;
  StageRunner runner_;
};

}  // namespace longhaul::train
