#pragma once

#include <cstdint>
#include <vector>

#include "longhaul/arch/stage_params.hpp"
#include "longhaul/plan/mesh.hpp"
#include "longhaul/plan/workload.hpp"

// What a model declares, for one rank. The estimates of memory and time know no more of it than this.
namespace longhaul {

// Counts of parameters.
struct Held {
  double all = 0, trained = 0;

  Held& operator+=(const Held& more) { return *this = {all + more.all, trained + more.trained}; }
};

// Of one tensor rank, by unit.
struct HeldParams {
  HeldParams(const Workload& work, int tensor_ranks);

  // Of a stage's units outside its layers.
  Held ends(const Stage& stage) const;

  std::vector<Held> layers;
  Held embedding, layer_inputs, norm, head;
  bool is_tied = false;
  double head_rows = 0;
};

// Of one micro-batch, of `tokens` on a sequence rank. The vectors are by layer.
struct LayerCosts {
  LayerCosts(const Workload& work, const Mesh& mesh, int64_t tokens);

  Extent extent;
  std::vector<Cost> blocks;
  std::vector<ByKeep> offloaded;          // what goes to the host, if activations do
  std::vector<ByKeep> sent_without_ring;  // the part of Cost::sent that is the tensor split's and Ulysses'
  double layer_inputs = 0;                // bytes, for all layers
};

}  // namespace longhaul
