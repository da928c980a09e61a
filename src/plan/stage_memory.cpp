#include "plan/stage_memory.hpp"

#include <algorithm>
#include <functional>

#include "longhaul/config/objective.hpp"
#include "longhaul/plan/nodes.hpp"
#include "longhaul/plan/pair_work.hpp"
#include "longhaul/plan/pipeline.hpp"

namespace longhaul {
namespace {

constexpr double kMiB = 1 << 20;
constexpr double kCpuRuntime = 170 * kMiB, kGpuRuntime = 2048 * kMiB;

Held largest(const Held& one, const Held& other) {
  return {.all = std::max(one.all, other.all),
          .trained = std::max(one.trained, other.trained),
          .packed = std::max(one.packed, other.packed),
          .room = std::max(one.room, other.room)};
}

// Raising a layer's level of keeping is one step. Attention's output comes first, since it saves the most time for its
// memory, and late layers first, since they are freed first.
Keep keep_after(int64_t steps, const Stage& stage, int64_t layer) {
  const int64_t later = stage.end_layer - 1 - layer;
  return steps > stage.layers() + later ? Keep::everything : steps > later ? Keep::attention : Keep::input;
}

// The same for a tower's blocks, once the layers have had theirs.
Keep tower_keep_after(int64_t steps, int64_t blocks, int64_t block) {
  return keep_after(steps, {.end_layer = blocks}, block);
}

// The memory of one rank of a stage, in bytes.
class StageMemory {
 public:
  StageMemory(const Workload& work, const Layout& layout, const RankCosts& costs, const Stage& stage, double in_flight,
              const StageMemory* frozen = nullptr)
      : work_(work), layout_(layout), costs_(costs), stage_(stage), in_flight_(in_flight), frozen_(frozen) {
    const HeldParams& held = costs.held;
    const bool has_replicas = layout.mesh.expert_replicas() > 1;  // else ZeRO has none to gather the experts from
    for (int64_t layer = stage.first_layer; layer < stage.end_layer; ++layer) {
      layer_ = largest(layer_, has_replicas ? held.layers[layer] : held.layers[layer] - held.experts[layer]);
      expanded_layer_ = std::max(expanded_layer_, held.layers[layer].packed);
    }
    if (stage.is_first) table_ = largest(held.embedding, held.layer_inputs);
    if (stage.is_last) table_ = largest(table_, held.head);
    end_table_ = largest(stage.is_first ? held.embedding : Held(), stage.is_last ? held.head : Held());
    add_state(held.all(stage), held.shard(stage, layout.mesh));
    if (layout.nodes.crossing == Crossing::once_a_step) add_kept_on_node();
    if (stage.is_first) state_.weights += costs.training.tower.resident;
    if (frozen != nullptr && !is_own_reference(work)) state_.weights += frozen->state_.weights;
    inputs_ = inputs(costs.training);
    if (costs.validation != nullptr) evaluation_ = evaluating(*costs.validation);
  }

  int64_t tower_blocks() const { return stage_.is_first ? costs_.training.tower.blocks : 0; }

  MemoryEstimate after(int64_t steps, int64_t tower_steps) const {
    if (work_.evaluates_only) return evaluating(costs_.training);
    const LayerCosts& costs = costs_.training;
    const bool offloads = work_.on_gpu && layout_.offload_activations;
    double saved = 0, most_saved = 0, in_layer = 0;
    for (int64_t layer = stage_.first_layer; layer < stage_.end_layer; ++layer) {
      const Keep keep = keep_after(steps, stage_, layer);
      const Cost& cost = costs.blocks[layer];
      const ProductCosts& products = costs_.held.products[layer];
      const double inner = products.inner_bytes(costs.extent), kept_inner = keep == Keep::everything ? inner : 0;
      const double kept = (offloads ? costs.offloaded[layer][keep] : cost.kept[keep]) + kept_inner;
      saved += in_flight_ * kept;
      most_saved = std::max(most_saved, kept);
      in_layer = std::max(
          in_layer, cost.recomputed[keep] + inner - kept_inner + cost.scratch[keep] + products.fp8_bytes(costs.extent));
    }
    if (stage_.is_first) saved += in_flight_ * costs.tower.kept_besides;
    for (int64_t block = 0; block < tower_blocks(); ++block) {
      const double kept = costs.tower.kept_by_block[tower_keep_after(tower_steps, tower_blocks(), block)];
      saved += in_flight_ * kept;
      most_saved = std::max(most_saved, kept);
    }
    MemoryEstimate memory = state_;
    memory.activations = in_flight_ * inputs_ + (offloads ? std::min(saved, (in_flight_ + 1) * most_saved) : saved);
    memory.workspace = workspace(costs, in_layer);
    memory = or_frozen_pass(memory, costs, memory.activations * (in_flight_ - 1) / in_flight_);
    if (evaluation_.total() > memory.total()) memory = evaluation_;
    if (offloads) memory.offloaded += saved;
    return memory;
  }

 private:
  // AdamW holds two float32 moments, and master weights unless the working ones serve as such.
  void add_state(const Held& all, const Held& shard) {
    const auto held = [&](int64_t sharded_from) { return layout_.zero_stage >= sharded_from ? shard : all; };
    state_.weights = held(3).room * costs_.training.extent.element;
    if (is_own_reference(work_)) state_.weights += held(3).trained * costs_.training.extent.element;
    state_.gradients = held(2).trained * 4;
    state_.optimizer = held(1).trained * (work_.bfloat16() || layout_.offload_optimizer ? 12 : 8);
    state_.snapshot = shard.trained * 12;
    state_.runtime = work_.on_gpu ? kGpuRuntime : kCpuRuntime;
    if (work_.on_gpu && layout_.offload_optimizer) {
      state_.offloaded = state_.optimizer;
      state_.optimizer = std::min(state_.optimizer, 3 * 12.0 * work_.offload_piece_values);
    }
  }

  // Of the stage's gradients, and under ZeRO-3 of its weights, this rank's part of its node's copy.
  void add_kept_on_node() {
    const Held apart = layout_.mesh.experts > 1 ? costs_.held.all_experts(stage_) : Held();
    Held kept = (costs_.held.all(stage_) - apart) * carried_share(layout_.nodes, Owners::dense);
    kept += apart * carried_share(layout_.nodes, Owners::experts);
    state_.gradients += kept.trained * 4;
    if (layout_.zero_stage < 3) return;
    state_.weights += (kept.room + (is_own_reference(work_) ? kept.trained : 0)) * costs_.training.extent.element;
  }

  // A unit's sums on their way between nodes: the copy that leaves, and the terms that arrive.
  double crossing(const Extent& extent) const {
    const NodePlan& nodes = layout_.nodes;
    const double share = std::max(carried_share(nodes, Owners::dense), carried_share(nodes, Owners::experts));
    return std::max(layer_.trained, table_.trained) * share * (extent.element + 4);
  }

  // What a micro-batch holds on the device for as long as it is in flight.
  double inputs(const LayerCosts& costs) const {
    const Extent& extent = costs.extent;
    double bytes = extent.tokens * 4 * sizeof(int64_t);  // tokens, labelled places, targets, weights
    for (const RopeSpec& rope : work_.model.ropes) bytes += extent.tokens * 2 * rope.frequencies.size() * sizeof(float);
    for (int64_t layer = stage_.first_layer; layer < stage_.end_layer; ++layer) bytes += costs.blocks[layer].carried;
    bytes += costs.tower.made;
    return bytes + costs.layer_inputs + (stage_.is_first && work_.model.layer_inputs ? extent.hidden() : 0);
  }

  double logits(const Extent& extent) const {
    const auto chunk = std::min(extent.tokens, static_cast<double>(work_.loss_chunk_tokens(extent.tensor_ranks)));
    return stage_.is_last ? chunk * costs_.held.head_rows * extent.element : 0;
  }

  // The largest of four moments: inside a layer's backward pass, the head or the tower, and making the layers' own
  // inputs.
  double workspace(const LayerCosts& costs, double in_layer) const {
    const Extent& extent = costs.extent;
    const double layer = in_layer + costs.layer_inputs + expanded_layer_ * extent.element;  // with the inputs' gradient
    // Its input; that normed and its gradient; and the labelled tokens of a chunk.
    const double head = extent.hidden() + 3 * extent.gathered() + logits(extent) + end_table_.packed * extent.element;
    // Their gradient, the projection, and the gradient of that or of the looked-up rows of all tensor ranks.
    const double layer_inputs = (2 + extent.tensor_ranks) * costs.layer_inputs + table_.packed * extent.element;

    // ZeRO holds a unit whole while it is in use, and the next or the last one while that travels.
    const double per_gradient = layout_.zero_stage >= 2 ? 4 : 0;
    const double per_weight = layout_.zero_stage >= 3 ? extent.element : 0;
    const auto whole = [&](const Held& unit) { return unit.room * per_weight + unit.trained * per_gradient; };
    const double reducing_table = per_gradient * std::max(0.0, end_table_.trained - layer_.trained);

    const double tower = stage_.is_first ? costs.tower.workspace + 2 * whole(costs_.held.tower_unit) : 0;

    // A teacher's output and table wait for the head, where that output is normed and gives logits too.
    double waiting = 0, teaching = 0;
    if (distils(work_.run) && frozen_ != nullptr && stage_.is_last) {
      const LayerCosts& taught = of_frozen(costs);
      waiting = frozen_->inputs(taught) + taught.extent.hidden() + whole(frozen_->costs_.held.head);
      teaching = 2 * taught.extent.gathered() + frozen_->logits(taught.extent) +
                 frozen_->costs_.held.head.packed * extent.element;
    }
    // Overlapped stages hold what leaves and what arrives beside a pass.
    if (layout_.overlaps_pipeline) waiting += inputs(costs) + 2 * extent.hidden();
    return waiting + crossing(extent) +
           std::max({layer + 2 * whole(layer_) + reducing_table, head + teaching + whole(end_table_) + whole(layer_),
                     layer_inputs + whole(table_) + whole(layer_), tower});
  }

  // A forward pass keeps nothing, and holds no more of a layer than a backward pass that recomputes it.
  MemoryEstimate evaluating(const LayerCosts& costs) const {
    double in_layer = 0;
    for (int64_t layer = stage_.first_layer; layer < stage_.end_layer; ++layer) {
      in_layer = std::max(in_layer, costs.blocks[layer].recomputed.input + costs.blocks[layer].scratch.input +
                                        costs_.held.products[layer].fp8_bytes(costs.extent));
    }
    MemoryEstimate memory = state_;
    memory.activations = inputs(costs);
    memory.workspace = workspace(costs, in_layer);
    return or_frozen_pass(memory, costs, 0);
  }

  const LayerCosts& of_frozen(const LayerCosts& own) const {
    return &own == &costs_.training ? frozen_->costs_.training : *frozen_->costs_.validation;
  }

  // The larger of `own` and the frozen model's pass. A reference has that pass to itself. A teacher takes a micro-batch
  // just before this model, which then keeps `earlier` bytes of those before it.
  MemoryEstimate or_frozen_pass(const MemoryEstimate& own, const LayerCosts& costs, double earlier) const {
    if (frozen_ == nullptr) return own;
    const MemoryEstimate pass = frozen_->evaluating(of_frozen(costs));
    MemoryEstimate memory = state_;
    memory.activations = pass.activations + (distils(work_.run) ? earlier + inputs(costs) : 0);
    memory.workspace = pass.workspace;
    return memory.total() > own.total() ? memory : own;
  }

  const Workload& work_;
  const Layout& layout_;
  const RankCosts& costs_;
  const Stage& stage_;
  double in_flight_;
  const StageMemory* frozen_;
  Held layer_, table_;         // the largest of each; all that is outside the layers counts as a table
  Held end_table_;             // the larger of its embedding and its head
  double expanded_layer_ = 0;  // the most packed values of any layer
  double inputs_ = 0;
  MemoryEstimate state_, evaluation_;
};

// Of the steps that raise so many layers or blocks, as the key for their recomputation says.
int64_t steps_to_take(std::optional<bool> recompute, int64_t layers, const Layout& layout,
                      const std::function<bool(int64_t steps)>& fits) {
  if (recompute == false) return 2 * layers;
  // Offloading is for when memory is short, and moving everything would swamp the host and its link.
  const int64_t most = !recompute.has_value() && !layout.offload_activations ? 2 * layers : layers;
  if (fits(most)) return most;
  if (!fits(0)) return 0;
  int64_t low = 0;
  for (int64_t high = most; high - low > 1;) {
    const int64_t middle = (low + high) / 2;
    (fits(middle) ? low : high) = middle;
  }
  return low;
}

}  // namespace

double MemoryLimits::counted_host_bytes(const MemoryEstimate& memory) const {
  if (must_hold_snapshot) return host_bytes(memory, on_gpu) + memory.snapshot;
  return on_gpu && memory.offloaded == 0 ? 0 : host_bytes(memory, on_gpu);
}

double MemoryLimits::load(const MemoryEstimate& memory) const {
  return std::max(memory.total() / device, counted_host_bytes(memory) / host);
}

StagePlan plan_stage(const Workload& work, const Layout& layout, const RankCosts& costs, const Stage& stage, int index,
                     const MemoryLimits& limits) {
  const int64_t in_flight = std::min(most_in_flight(index, layout.mesh.size(Axis::pipeline), layout.overlaps_pipeline),
                                     layout.batch.accumulation);
  std::optional<StageMemory> frozen;
  if (costs.frozen) frozen.emplace(costs.frozen->work, layout, costs.frozen->costs, costs.frozen->stages[index], 1);
  const StageMemory memory(work, layout, costs, stage, static_cast<double>(in_flight), frozen ? &*frozen : nullptr);
  const auto fits = [&](int64_t steps, int64_t tower_steps) {
    return limits.load(memory.after(steps, tower_steps)) <= 1;
  };
  const int64_t blocks = memory.tower_blocks();
  const std::optional<bool> in_tower = work.run.vit_gradient_checkpointing;
  const int64_t steps =
      steps_to_take(work.evaluates_only ? false : work.run.gradient_checkpointing, stage.layers(), layout,
                    [&](int64_t tried) { return fits(tried, in_tower == false ? 2 * blocks : 0); });
  const int64_t tower_steps =
      blocks == 0 ? 0 : steps_to_take(in_tower, blocks, layout, [&](int64_t tried) { return fits(steps, tried); });
  StagePlan plan{.stage = stage, .keep = std::vector<Keep>(stage.layers()), .memory = memory.after(steps, tower_steps)};
  for (int64_t block = 0; block < blocks; ++block)
    plan.tower_keep.push_back(tower_keep_after(tower_steps, blocks, block));
  for (int64_t own = 0; own < stage.layers(); ++own) plan.keep[own] = keep_after(steps, stage, stage.first_layer + own);
  if (costs.frozen) plan.frozen_stage = costs.frozen->stages[index];
  return plan;
}

}  // namespace longhaul
