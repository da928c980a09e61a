#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "longhaul/arch/model_spec.hpp"
#include "longhaul/config/run_config.hpp"
#include "longhaul/plan/batch.hpp"
#include "longhaul/plan/mesh.hpp"
#include "longhaul/plan/pipeline.hpp"

namespace longhaul {

// Everything that sizes a rank's work.
struct Workload {
  RunConfig run;
  ModelSpec model;
  Mesh mesh;
  BatchSize batch;
  int64_t row_tokens = 0;  // of the longest row
  bool on_gpu = false;
  int64_t offload_piece_values = 1 << 24;  // an offloaded optimizer visits the device in such pieces
  bool evaluates_only = false;

  bool bfloat16() const { return run.torch_dtype == "auto" ? on_gpu : run.torch_dtype == "bfloat16"; }
  int64_t zero_stage() const { return mesh.shard_size() > 1 ? run.zero_stage : 0; }
  Tuning tuning() const;
  int64_t trained_parameters() const;
  int64_t mlp_tile_tokens() const;
  int64_t loss_chunk_tokens() const;
  std::vector<Stage> stages() const { return plan_stages(model, mesh.size(Axis::pipeline), row_tokens); }
};

// Bytes of one rank at its peak.
struct MemoryEstimate {
  double weights = 0, gradients = 0, optimizer = 0, activations = 0;
  double workspace = 0;  // gathered weights, the layer in hand, a chunk of logits
  double runtime = 0;    // libraries and communication buffers
  double offloaded = 0;  // in a GPU's host; on a CPU the parts above include it
  double snapshot = 0;   // in host memory during a background save, and not part of the total

  double total() const { return weights + gradients + optimizer + activations + workspace + runtime; }
};

// With some room to spare.
bool fits(const MemoryEstimate& memory, double budget);

struct StagePlan {
  Stage stage;
  std::vector<Keep> keep;  // one a layer
  MemoryEstimate memory;
};

// Each stage recomputes as gradient_checkpointing says, keeping as much as fits in `budget` bytes.
std::vector<StagePlan> plan_memory(const Workload& work, double budget);
const StagePlan& fullest(const std::vector<StagePlan>& plans);

std::string describe_recomputation(const StagePlan& plan);

// Bytes that a rank of this stage sends in a step.
struct Traffic {
  double activations = 0, state = 0;  // the second is weights and gradients, which can travel during compute

  double total() const { return activations + state; }
};
Traffic bytes_sent(const Workload& work, const StagePlan& plan);

// The keys that would lower this workload's memory.
std::string memory_advice(const Workload& work);

}  // namespace longhaul
