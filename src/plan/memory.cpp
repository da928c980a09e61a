#include "longhaul/plan/memory.hpp"

#include <algorithm>
#include <variant>

#include "longhaul/base/arithmetic.hpp"
#include "longhaul/base/text.hpp"
#include "longhaul/plan/elasticity.hpp"
#include "longhaul/plan/trained_share.hpp"

namespace longhaul {
namespace {

constexpr double kMiB = 1 << 20;
constexpr double kCpuRuntime = 170 * kMiB, kGpuRuntime = 2048 * kMiB;
constexpr double kUsable = 0.92;  // of a budget; the rest is left for fragmentation

// Counts of parameters.
struct Held {
  double all = 0, trained = 0;

  void take_largest(const Held& other) { *this = {std::max(all, other.all), std::max(trained, other.trained)}; }
};

Held held_in(const UnitSpec& unit) {
  Held held;
  for (const ParamSpec& param : unit.params) {
    held.all += static_cast<double>(param.size());
    held.trained += param.trains ? static_cast<double>(param.size()) : 0;
  }
  return held;
}

Extent extent_of(const Workload& work) {
  const Mesh& mesh = work.mesh;
  return {.tokens = static_cast<double>(divide_up(work.batch.micro * work.row_tokens, mesh.sequence_size())),
          .tile_tokens = static_cast<double>(work.mlp_tile_tokens()),
          .element = work.bfloat16() ? 2.0 : 4.0,
          .hidden_size = work.model.hidden_size,
          .tensor_ranks = mesh.size(Axis::tensor),
          .ulysses_ranks = mesh.size(Axis::ulysses),
          .ring_ranks = mesh.size(Axis::ring),
          .on_gpu = work.on_gpu};
}

// Offloading copies all that a layer has saved, even the keys and values that it only borrows.
ByKeep offloaded_by(BlockSpec block, const Extent& extent) {
  for (SublayerSpec& sublayer : block.sublayers) {
    if (auto* attention = std::get_if<AttentionSpec>(&sublayer.op)) attention->keys = AttentionSpec::Keys::projected;
  }
  return block.cost(extent).kept;
}

// What the model declares for one rank of a stage, in bytes unless it counts parameters.
struct Sizes {
  Sizes(const Workload& work, const Stage& stage) : extent(extent_of(work)) {
    const ModelSpec& model = work.model;
    const StageParams params(model, stage, {.size = extent.tensor_ranks}, work.tuning());
    for (size_t unit = 0; unit < params.units.size(); ++unit) {
      const Held own = held_in(params.units[unit]);
      const bool is_layer = unit >= params.first_layer_unit && unit - params.first_layer_unit < params.blocks.size();
      (is_layer ? layer : table).take_largest(own);
      held = {held.all + own.all, held.trained + own.trained};
    }
    if (stage.is_first || stage.is_last) {
      end_table = held_in(params.units[stage.is_first ? params.embedding_unit : params.head_unit]);
    }
    for (int64_t index = stage.first_layer; index < stage.end_layer; ++index) {
      inputs += blocks.emplace_back(model.blocks[index].cost(extent)).carried;
      if (work.on_gpu && work.run.offload_activations) blocks.back().kept = offloaded_by(model.blocks[index], extent);
    }
    const auto chunk = std::min(extent.tokens, static_cast<double>(work.loss_chunk_tokens()));
    logits = stage.is_last ? chunk * static_cast<double>(params.head_table.rows.padded) * extent.element : 0;
    inputs += extent.tokens * 4 * sizeof(int64_t);  // tokens, labelled places, targets, weights
    for (const RopeSpec& rope : model.ropes) inputs += extent.tokens * 2 * rope.frequencies.size() * sizeof(float);
    if (model.layer_inputs) layer_inputs = extent.bytes(model.layer_inputs->projection.outputs) / extent.tensor_ranks;
    inputs += layer_inputs + (stage.is_first && model.layer_inputs ? extent.hidden() : 0);
  }

  Extent extent;
  Held held;
  Held layer, table;  // the largest of each; all that is outside the layers counts as a table
  Held end_table;     // the embedding or the head
  std::vector<Cost> blocks;
  double logits = 0;        // of a chunk
  double layer_inputs = 0;  // for all layers
  double inputs = 0;        // what a micro-batch holds on the device for as long as it is in flight
};

// AdamW holds two float32 moments, and master weights unless the working ones serve as such.
void add_state(const Workload& work, const Sizes& sizes, MemoryEstimate& memory) {
  const int64_t zero = work.zero_stage();
  const double shard = 1.0 / work.mesh.shard_size();
  const auto held = [&](int64_t sharded_from) { return zero >= sharded_from ? shard : 1; };
  memory.weights = sizes.held.all * held(3) * sizes.extent.element;
  memory.gradients = sizes.held.trained * held(2) * 4;
  memory.optimizer = sizes.held.trained * held(1) * (work.bfloat16() || work.run.offload_optimizer ? 12 : 8);
  memory.snapshot = sizes.held.trained * shard * 12;
  if (work.on_gpu && work.run.offload_optimizer) {
    memory.offloaded = memory.optimizer;
    memory.optimizer = std::min(memory.optimizer, 3 * 12.0 * work.offload_piece_values);
  }
}

// The largest of three moments: inside a layer's backward pass, inside the head, and making the layers' own inputs.
double workspace(const Workload& work, const Sizes& sizes, const std::vector<Keep>& keep) {
  const Extent& extent = sizes.extent;
  double layer = 0;
  for (size_t index = 0; index < keep.size(); ++index) {
    layer = std::max(layer, sizes.blocks[index].recomputed[keep[index]] + sizes.blocks[index].scratch[keep[index]]);
  }
  layer += sizes.layer_inputs;  // their gradient
  // Its input; that normed and its gradient; and the labelled tokens of a chunk.
  const double head = extent.hidden() + 3 * extent.gathered() + sizes.logits;
  // Their gradient, the projection, and the gradient of that or of the looked-up rows of all tensor ranks.
  const double layer_inputs = (2 + extent.tensor_ranks) * sizes.layer_inputs;

  // ZeRO holds a unit whole while it is in use, and the next or the last one while that travels.
  const double per_gradient = work.zero_stage() >= 2 ? 4 : 0, per_weight = work.zero_stage() >= 3 ? extent.element : 0;
  const auto whole = [&](const Held& unit) { return unit.all * per_weight + unit.trained * per_gradient; };
  const double reducing_table = per_gradient * std::max(0.0, sizes.end_table.trained - sizes.layer.trained);
  return std::max({layer + 2 * whole(sizes.layer) + reducing_table, head + whole(sizes.end_table) + whole(sizes.layer),
                   layer_inputs + whole(sizes.table) + whole(sizes.layer)});
}

MemoryEstimate estimate(const Workload& work, const Sizes& sizes, const std::vector<Keep>& keep, double in_flight) {
  MemoryEstimate memory;
  add_state(work, sizes, memory);
  double saved = 0, largest = 0;
  for (size_t layer = 0; layer < keep.size(); ++layer) {
    saved += sizes.blocks[layer].kept[keep[layer]];
    largest = std::max(largest, sizes.blocks[layer].kept[keep[layer]]);
  }
  saved *= in_flight;
  if (work.on_gpu && work.run.offload_activations) {
    memory.offloaded += saved;
    saved = std::min(saved, (in_flight + 1) * largest);
  }
  memory.activations = saved + in_flight * sizes.inputs;
  memory.workspace = workspace(work, sizes, keep);
  memory.runtime = work.on_gpu ? kGpuRuntime : kCpuRuntime;
  return memory;
}

StagePlan plan_stage(const Workload& work, const Stage& stage, double in_flight, double budget) {
  const Sizes sizes(work, stage);
  const auto plan_of = [&](const std::vector<Keep>& keep) {
    return StagePlan{stage, keep, estimate(work, sizes, keep, in_flight)};
  };
  const std::optional<bool> recompute = work.run.gradient_checkpointing;
  // Offloading is for when memory is short, and moving everything would swamp the host and its link.
  const bool may_keep_all = !recompute.has_value() && !work.run.offload_activations;

  StagePlan plan = plan_of(std::vector(stage.layers(), Keep::everything));
  if (recompute == false || (may_keep_all && fits(plan.memory, budget))) return plan;
  plan = plan_of(std::vector(stage.layers(), Keep::input));
  // Attention first, since it saves the most time for its memory. Late layers first, since they are freed first.
  for (const Keep level : {Keep::attention, Keep::everything}) {
    if (level == Keep::everything && !may_keep_all) break;
    for (int64_t layer = stage.layers() - 1; layer >= 0; --layer) {
      std::vector<Keep> more = plan.keep;
      more[layer] = level;
      StagePlan candidate = plan_of(more);
      if (!fits(candidate.memory, budget)) return plan;
      plan = std::move(candidate);
    }
  }
  return plan;
}

}  // namespace

Tuning Workload::tuning() const {
  Tuning tuning = tuning_of(run, model);
  tuning.trains_nothing = evaluates_only;
  return tuning;
}

int64_t Workload::trained_parameters() const { return trained_share(model, tuning()).total; }

int64_t Workload::mlp_tile_tokens() const { return on_gpu ? 8192 : 1024; }

int64_t Workload::loss_chunk_tokens() const {
  const int64_t logits = on_gpu ? int64_t{1} << 29U : int64_t{1} << 24U;
  const int64_t vocabulary = divide_up(model.vocab_size, mesh.size(Axis::tensor));
  return run.loss_chunk_tokens.value_or(std::clamp<int64_t>(logits / vocabulary, 256, mlp_tile_tokens()));
}

bool fits(const MemoryEstimate& memory, double budget) { return memory.total() <= budget * kUsable; }

std::vector<StagePlan> plan_memory(const Workload& work, double budget) {
  const std::vector<Stage> stages = work.stages();
  std::vector<StagePlan> plans;
  for (const Stage& stage : stages) {
    const int64_t in_flight = std::min(std::ssize(stages) - std::ssize(plans), work.batch.accumulation);
    plans.push_back(plan_stage(work, stage, in_flight, budget));
  }
  return plans;
}

const StagePlan& fullest(const std::vector<StagePlan>& plans) {
  return *std::ranges::max_element(plans, {}, [](const StagePlan& plan) { return plan.memory.total(); });
}

std::string describe_recomputation(const StagePlan& plan) {
  const int64_t partly = std::ranges::count(plan.keep, Keep::attention),
                wholly = std::ranges::count(plan.keep, Keep::input);
  if (partly + wholly == 0) return "no recomputation";
  return str("recomputing ", partly + wholly, " of ", counted(plan.stage.layers(), "layer"), ", ", partly,
             " of them with attention's output kept");
}

Traffic bytes_sent(const Workload& work, const StagePlan& plan) {
  const Mesh& mesh = work.mesh;
  const Sizes sizes(work, plan.stage);
  const Extent& extent = sizes.extent;

  // An end of the model crosses the tensor split once each way.
  const int neighbours = !plan.stage.is_first + !plan.stage.is_last;
  double each_micro = neighbours * (extent.hidden() + sizes.layer_inputs) +
                      2 * (2 - neighbours) * extent.gathered() * sent_share(extent.tensor_ranks);
  for (size_t layer = 0; layer < plan.keep.size(); ++layer) each_micro += sizes.blocks[layer].sent[plan.keep[layer]];
  const int64_t zero = work.zero_stage();
  const double micros = work.batch.accumulation;
  const double reduced = sizes.held.trained * (zero == 0 ? 2 : zero == 1 ? 1 : micros);
  const double gathered = zero == 0 ? 0 : zero < 3 ? sizes.held.trained : 2 * micros * sizes.held.all;
  const bool shares_table = work.model.tied_embeddings && neighbours == 1;
  const double table = shares_table ? sizes.end_table.trained * 4 / (zero > 0 ? mesh.shard_size() : 1) : 0;
  return {micros * each_micro, sent_share(mesh.shard_size()) * (4 * reduced + extent.element * gathered) + table};
}

std::string memory_advice(const Workload& work) {
  std::vector<std::string> advice;
  if (work.run.gradient_checkpointing == false) advice.emplace_back("gradient_checkpointing: auto");
  if (work.batch.micro > 1 && read_elasticity(work.run.elasticity)) {
    advice.emplace_back("smaller micro_batch_sizes in elasticity");
  } else if (work.batch.micro > 1) {
    advice.emplace_back(work.run.per_device_train_batch_size > 1 ? "per_device_train_batch_size: 1"
                                                                 : "micro_batch_size: 1");
  }
  if (work.mesh.shard_size() > 1 && work.run.zero_stage < 3) advice.emplace_back("zero_stage: 3");
  if (work.on_gpu && !work.run.offload_optimizer) advice.emplace_back("offload_optimizer: true");
  if (work.on_gpu && !work.run.offload_activations) advice.emplace_back("offload_activations: true");
  advice.insert(advice.end(), {"a larger sequence_parallel_size", "a smaller max_length"});
  return str("Try ", join(advice, ", or "),
             ". A lower device_memory makes more layers recompute, and `longhaul plan --ranks ", work.mesh.ranks(),
             "` suggests a layout that fits.");
}

}  // namespace longhaul
