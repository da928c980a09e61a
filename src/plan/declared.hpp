#pragma once

#include <cstdint>
#include <vector>

#include "longhaul/arch/stage_params.hpp"
#include "longhaul/plan/mesh.hpp"
#include "longhaul/plan/tower_costs.hpp"
#include "longhaul/plan/workload.hpp"

#include "plan/product_costs.hpp"

// What a model declares, for one rank. The estimates of memory and time know no more of it than this.
namespace longhaul {

// Counts of parameters.
struct Held {
  double all = 0, trained = 0;
  double packed = 0;  // of all: expanded for each use
  double room = 0;    // that all take between uses, in values of the compute type

  Held& operator+=(const Held& more) {
    return *this = {all + more.all, trained + more.trained, packed + more.packed, room + more.room};
  }
  Held operator-(const Held& part) const { return (part * -1) += *this; }
  Held operator*(double factor) const { return {all * factor, trained * factor, packed * factor, room * factor}; }
};

// Of one rank, by unit.
struct HeldParams {
  HeldParams(const Workload& work, int tensor_ranks, int expert_ranks);

  // Of a stage's units outside its layers.
  Held ends(const Stage& stage) const;

  Held all(const Stage& stage) const;
  Held all_experts(const Stage& stage) const;

  // What is left of a stage's once ZeRO has divided it among the ranks that hold the same.
  Held shard(const Stage& stage, const Mesh& mesh) const;

  std::vector<Held> layers;
  std::vector<Held> experts;  // the part of each layer's that is routed experts'
  std::vector<Held> active;   // that the rank multiplies by, for each token of its own, if the routing is even
  std::vector<ProductCosts> products;
  Held embedding, layer_inputs, norm, head;
  Held tower, tower_unit;  // all that the model holds of it, and the largest unit
  bool is_tied = false;
  double head_rows = 0;
};

// Of one micro-batch, of `tokens` on a sequence rank. The vectors are by layer.
struct LayerCosts {
  LayerCosts(const Workload& work, const Mesh& mesh, int64_t tokens);

  Extent extent;
  TowerMemory tower;
  std::vector<Cost> blocks;
  std::vector<ByKeep> offloaded;              // what goes to the host, if activations do
  std::vector<ByKeep> sent_to_neighbours;     // the part of Cost::sent that is the tensor split's and Ulysses'
  std::vector<ByKeep> sent_without_ring;      // that, and the expert ranks' part
  std::vector<ByKeep> sent_beside_attention;  // the part of Ulysses' that its groups of heads overlap
  double layer_inputs = 0;                    // bytes, for all layers
};

}  // namespace longhaul
