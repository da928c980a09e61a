#include "longhaul/plan/memory.hpp"

#include <algorithm>

#include "longhaul/base/arithmetic.hpp"
#include "longhaul/base/text.hpp"
#include "longhaul/plan/elasticity.hpp"
#include "longhaul/plan/trained_share.hpp"

namespace longhaul {
namespace {

constexpr double kMiB = 1 << 20;
constexpr double kCpuRuntime = 170 * kMiB, kGpuRuntime = 2048 * kMiB;
constexpr double kUsable = 0.92;  // of a budget; the rest is left for fragmentation

// The sizes on one rank, in bytes unless they count parameters.
struct Sizes {
  Sizes(const Workload& work, const Stage& stage) {
    const ModelConfig& model = work.model;
    const int ranks = work.mesh.size(Axis::tensor);
    const double split = ranks, channels = model.hidden_size;
    const double heads = model.heads / split, kv_heads = kv_share_of(model.kv_heads, 0, ranks).count;
    const double intermediate = divide_up(model.intermediate_size, ranks),
                 vocabulary = divide_up(model.vocab_size, ranks);
    const double tokens = divide_up(work.batch.micro * work.row_tokens, work.mesh.sequence_size());

    element = work.bfloat16() ? 2 : 4;
    layer_parameters = channels * (2 * (heads + kv_heads) * model.head_size + 3 * intermediate + 2);
    const int tables = model.tied_embeddings ? stage.is_first || stage.is_last : stage.is_first + stage.is_last;
    table_parameters = tables > 0 ? vocabulary * channels : 0;
    const TrainedShare share = trained_share(model, work.tuning(), stage);
    const double layers = std::max<int64_t>(1, stage.layers());
    const double adapters = share.adapters * (1 + 1 / split) / 2 / layers;  // one matrix of each is split
    trained_in_layer = adapters + layer_parameters * share.in_layers / layers / model.layer_parameters();
    trained_in_table = share.embedding + share.head > 0 ? table_parameters : 0;
    layer_parameters += adapters;
    parameters = stage.layers() * layer_parameters + tables * table_parameters;
    trained = stage.layers() * trained_in_layer + ((share.embedding > 0) + (share.head > 0)) * table_parameters;

    gathered = tokens * channels * element;
    hidden = gathered / split;
    queries = tokens * heads * model.head_size * element;
    keys_values = 2 * tokens * kv_heads * model.head_size * element;
    gate_up = 2 * tokens * intermediate * element;
    gate_up_tile = gate_up * std::min(1.0, work.mlp_tile_tokens() / tokens);
    logits = stage.is_last ? std::min<double>(tokens, work.loss_chunk_tokens()) * vocabulary * element : 0;
    inputs = tokens * (model.head_size * 4.0 + 32);

    const double attention = queries + tokens * heads * 4, exchanged = work.mesh.size(Axis::ulysses) > 1 ? queries : 0;
    const double before_norm = model.qk_norm ? queries + keys_values / 2 : 0;
    kept = {hidden, hidden + attention,
            2 * hidden + attention + queries + keys_values + exchanged + before_norm + gate_up};
  }

  double kept_by(Keep keep) const { return kept[static_cast<size_t>(keep)]; }

  double element, parameters, layer_parameters, table_parameters;
  double trained, trained_in_layer, trained_in_table;  // of those
  double hidden, gathered, queries, keys_values, gate_up, gate_up_tile, logits, inputs;
  std::array<double, 3> kept{};
};

void add_state(const Workload& work, const Sizes& sizes, MemoryEstimate& memory) {
  const int64_t zero = work.zero_stage();
  const double shard = 1.0 / work.mesh.shard_size();
  const auto held = [&](int64_t sharded_from) { return zero >= sharded_from ? shard : 1; };
  memory.weights = sizes.parameters * held(3) * sizes.element;
  memory.gradients = sizes.trained * held(2) * 4;
  memory.optimizer = sizes.trained * held(1) * (work.bfloat16() || work.run.offload_optimizer ? 12 : 8);
  memory.snapshot = sizes.trained * shard * 12;
  if (work.on_gpu && work.run.offload_optimizer) {
    memory.offloaded = memory.optimizer;
    memory.optimizer = std::min(memory.optimizer, 3 * 12.0 * work.offload_piece_values);
  }
}

// The larger of the two moments: inside a layer's backward pass, and inside the head.
double workspace(const Workload& work, const Sizes& sizes, Keep least) {
  const double qkv = sizes.queries + sizes.keys_values;
  const double recomputed =
      least == Keep::everything ? 0 : sizes.kept_by(Keep::everything) - sizes.gate_up - sizes.kept_by(least);
  const double mlp = 3 * sizes.gathered + sizes.gate_up_tile * (least == Keep::everything ? 0.5 : 1.5);
  const double copies = 2 + (work.mesh.size(Axis::ulysses) > 1 ? 1 : 0) + (work.mesh.size(Axis::ring) > 1 ? 2 : 0);
  // CUDA's flash backward also holds a float32 query gradient, and key and value gradients for every query head.
  const double flash = work.on_gpu ? (work.model.kv_heads < work.model.heads ? 4 : 2) * sizes.queries : 0;
  const double attention = 2 * sizes.gathered + sizes.queries + (copies - 1) * qkv + std::max(qkv, flash);
  const double layer = 2 * sizes.hidden + recomputed + std::max(mlp, attention);
  const double head = sizes.hidden + 3 * sizes.gathered + sizes.logits;

  const double per_gradient = work.zero_stage() >= 2 ? 4 : 0, per_weight = work.zero_stage() >= 3 ? sizes.element : 0;
  const double whole_layer = sizes.layer_parameters * per_weight + sizes.trained_in_layer * per_gradient;
  const double whole_table = sizes.table_parameters * per_weight + sizes.trained_in_table * per_gradient;
  const double reducing_table = per_gradient * std::max(0.0, sizes.trained_in_table - sizes.trained_in_layer);
  return std::max(layer + 2 * whole_layer + reducing_table, head + whole_table + whole_layer);
}

MemoryEstimate estimate(const Workload& work, const Sizes& sizes, const std::vector<Keep>& keep, double in_flight) {
  MemoryEstimate memory;
  add_state(work, sizes, memory);
  double saved = 0, largest = 0;
  for (const Keep layer : keep) {
    saved += sizes.kept_by(layer);
    largest = std::max(largest, sizes.kept_by(layer));
  }
  saved *= in_flight;
  if (work.on_gpu && work.run.offload_activations) {
    memory.offloaded += saved;
    saved = std::min(saved, (in_flight + 1) * largest);
  }
  memory.activations = saved + in_flight * sizes.inputs;
  memory.workspace = workspace(work, sizes, keep.empty() ? Keep::everything : std::ranges::min(keep));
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

// Of a buffer that all ranks of a group gather, reduce or exchange, each sends all but its own part.
double others_part(int ranks) { return 1 - 1.0 / ranks; }

}  // namespace

Tuning Workload::tuning() const {
  Tuning tuning = tuning_of(run);
  tuning.trains_nothing = evaluates_only;
  return tuning;
}

int64_t Workload::trained_parameters() const { return trained_share(model, tuning(), {0, model.layers}).total(); }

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
  const double tensor = sizes.gathered * others_part(mesh.size(Axis::tensor));
  const double ulysses = (2 * sizes.queries + sizes.keys_values) * others_part(mesh.size(Axis::ulysses));
  const int ring = mesh.size(Axis::ring);
  const double circling = sizes.keys_values * (ring - 1);
  const double circling_gradients = ring > 1 ? sizes.keys_values / sizes.element * 4 * ring : 0;

  const int neighbours = !plan.stage.is_first + !plan.stage.is_last;
  double each_micro = neighbours * sizes.hidden + 2 * (2 - neighbours) * tensor;
  for (const Keep keep : plan.keep) {
    each_micro += 10 * tensor + 2 * ulysses + 2 * circling + circling_gradients;
    if (keep != Keep::everything) each_micro += 2 * tensor + ulysses + (keep == Keep::input ? circling : 0);
  }
  const int64_t zero = work.zero_stage();
  const double micros = work.batch.accumulation;
  const double reduced = sizes.trained * (zero == 0 ? 2 : zero == 1 ? 1 : micros);
  const double gathered = zero == 0 ? 0 : zero < 3 ? sizes.trained : 2 * micros * sizes.parameters;
  const bool shares_table = work.model.tied_embeddings && neighbours == 1;
  const double table = shares_table ? sizes.trained_in_table * 4 / (zero > 0 ? mesh.shard_size() : 1) : 0;
  return {micros * each_micro, others_part(mesh.shard_size()) * (4 * reduced + sizes.element * gathered) + table};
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
