#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "longhaul/arch/stage_params.hpp"
#include "longhaul/plan/batch.hpp"
#include "longhaul/plan/mesh.hpp"

namespace longhaul {

// Bytes of one rank at its peak.
struct MemoryEstimate {
  double weights = 0, gradients = 0, optimizer = 0, activations = 0;
  double workspace = 0;  // gathered weights, the layer in hand, a chunk of logits
  double runtime = 0;    // libraries and communication buffers
  double offloaded = 0;  // in a GPU's host; on a CPU the parts above include it
  double snapshot = 0;   // in host memory during a background save, and not part of the total

  double total() const { return weights + gradients + optimizer + activations + workspace + runtime; }
};

struct StagePlan {
  Stage stage;
  std::vector<Keep> keep;  // one a layer
  MemoryEstimate memory;
  std::vector<Keep> tower_keep;  // on the first stage, one for each block of an encoder that trains
  Stage frozen_stage;            // of Workload::frozen, if there is one
};

// How ZeRO's traffic goes among replicas, the ranks that hold the same weights, where they lie on several nodes.
enum class Crossing {
  direct,      // one collective over them all
  by_node,     // gradients are summed within a node first, and weights reach a node once
  once_a_step  // and a node's ranks keep between them what would otherwise cross for each micro-batch
};

// How replicas lie on the nodes.
struct Spread {
  int nodes = 1;   // the most that one group of them is on
  int fewest = 1;  // of a group on one node, in the groups that are on several
};

struct NodePlan {
  Crossing crossing = Crossing::direct;
  Spread dense, experts;
  std::shared_ptr<const std::vector<int>> node_of_rank;  // needed unless `direct`
};

// How a launch computes a workload: every key that may be `auto`, resolved. It changes results only in rounding.
struct Layout {
  Mesh mesh;
  BatchSize batch;
  int64_t zero_stage = 0;  // 0 where no other rank holds the same weights
  bool offload_activations = false, offload_optimizer = false;
  std::vector<StagePlan> stages;
  bool has_room_for_snapshot = true;  // so that saves can go on in the background
  NodePlan nodes;
  bool overlaps_pipeline = false;  // see plan_overlapped_schedule

  const StagePlan& fullest() const;

  // Whether data ranks meet in every micro-batch, so that all must run equally many.
  bool ranks_keep_step() const { return zero_stage >= 2 || mesh.experts > 1; }
  Layout of_frozen_model() const;

  // "data 2 x Ulysses 4, ZeRO 2, optimizer offloaded"
  std::string describe() const;

  // The keys that ask for this layout, each with its value as JSON.
  std::vector<std::pair<std::string, std::string>> keys() const;
};

// The config with the keys that ask for this layout.
RunConfig with_layout(RunConfig run, const Layout& layout);

std::string describe_recomputation(const StagePlan& plan);

}  // namespace longhaul
