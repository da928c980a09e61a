#include "plan/declared.hpp"

#include <variant>

#include "longhaul/arch/packed_layout.hpp"
#include "longhaul/plan/head_groups.hpp"
#include "longhaul/plan/pair_work.hpp"

namespace longhaul {
namespace {

// `element` is the compute type's size.
Held held_in(const ParamSpec& param, int64_t element) {
  const auto size = static_cast<double>(param.size());
  if (!param.is_packed()) return {.all = size, .trained = param.trains ? size : 0, .room = size};
  return {.all = size,
          .packed = size,
          .room = static_cast<double>(packed_bytes(param, element)) / static_cast<double>(element)};
}

Held held_in(const UnitSpec& unit, int64_t element) {
  Held held;
  for (const ParamSpec& param : unit.params) held += held_in(param, element);
  return held;
}

Held sum_of_layers(const std::vector<Held>& layers, const Stage& stage) {
  Held sum;
  for (int64_t layer = stage.first_layer; layer < stage.end_layer; ++layer) sum += layers[layer];
  return sum;
}

// Offloading copies all that a layer has saved, even the keys and values that it only borrows.
ByKeep offloaded_by(const BlockSpec& block, const Cost& cost, const Extent& extent) {
  const auto* first = block.find<AttentionSpec>();
  if (first == nullptr || first->keys != AttentionSpec::Keys::borrowed) return cost.kept;
  BlockSpec owning = block;
  for (SublayerSpec& sublayer : owning.sublayers) {
    if (auto* attention = std::get_if<AttentionSpec>(&sublayer.op)) attention->keys = AttentionSpec::Keys::projected;
  }
  return owning.cost(extent).kept;
}

// With its prompts copied, a micro-batch has up to twice its keys and values. Attention's backward pass holds those,
// the further gradients, and their float32 sums.
double shared_prompt_bytes(const ModelSpec& model, const Extent& extent) {
  double keys = 0;
  for (const SplitLimits::Heads& kind : model.split_limits().attention) {
    keys = std::max(keys, extent.bytes(kv_share_of(kind.kv_heads, 0, extent.tensor_ranks).count * kind.head_size));
  }
  return 2 * keys * (2 + 1 + sizeof(float) / extent.element);
}

// Of G groups of heads, only the first one's way in and the last one's way out have no attention beside them.
ByKeep overlapped_by_ulysses(const BlockSpec& block, const Extent& ringless, const HeadGroups& head_groups) {
  const auto* attention = block.find<AttentionSpec>();
  const int ranks = ringless.ulysses_ranks;
  if (attention == nullptr || ranks == 1) return {};
  const int64_t groups =
      head_groups.count(static_cast<int64_t>(ringless.tokens) * ranks, attention->heads / ringless.tensor_ranks / ranks,
                        kv_share_of(attention->kv_heads, 0, ringless.tensor_ranks).count / ranks);
  const double share = 1 - 1 / static_cast<double>(groups);
  const ByKeep sent = attention->cost(ringless).sent;
  return {.input = share * sent.input, .attention = share * sent.attention, .everything = share * sent.everything};
}

}  // namespace

HeldParams::HeldParams(const Workload& work, int tensor_ranks, int expert_ranks) : is_tied(work.model.tied_embeddings) {
  const StageParams params(work.model, whole_model(work.model), {.size = tensor_ranks}, work.tuning(),
                           {.size = expert_ranks});
  const int64_t element = work.bfloat16() ? 2 : 4;
  const auto held_in_unit = [&](size_t unit) { return held_in(params.units[unit], element); };
  for (size_t unit = params.first_layer_unit; unit < params.norm_unit; ++unit) {
    layers.push_back(held_in_unit(unit));
    products.emplace_back(work, work.model.blocks[products.size()], params.units[unit], tensor_ranks, expert_ranks);
    Held &routed = experts.emplace_back(), &passed = active.emplace_back();
    for (const ParamSpec& param : params.units[unit].params) {
      const bool is_routed = param.owners == Owners::experts;
      if (is_routed) routed += held_in(param, element);
      passed += held_in(param, element) *
                (param.active_share * (is_routed ? expert_ranks : 1));  // they serve all those ranks
    }
  }
  for (size_t unit = 0; unit < params.tower_units; ++unit) {
    const Held own = held_in_unit(unit);
    tower += own;
    if (own.all > tower_unit.all) tower_unit = own;
  }
  embedding = held_in_unit(params.embedding_unit);
  if (params.layer_inputs) layer_inputs = held_in_unit(params.layer_inputs_unit);
  norm = held_in_unit(params.norm_unit);
  head = held_in_unit(params.head_unit);
  head_rows = static_cast<double>(params.head_table.rows.padded);
}

Held HeldParams::ends(const Stage& stage) const {
  Held sum;
  if (stage.is_first) ((sum += tower) += embedding) += layer_inputs;
  if (stage.is_last) sum += norm;
  if (stage.is_last && !(is_tied && stage.is_first)) sum += head;
  return sum;
}

Held HeldParams::all(const Stage& stage) const { return ends(stage) += sum_of_layers(layers, stage); }

Held HeldParams::all_experts(const Stage& stage) const { return sum_of_layers(experts, stage); }

Held HeldParams::shard(const Stage& stage, const Mesh& mesh) const {
  const Held routed = all_experts(stage);
  Held own = (all(stage) - routed) * (1.0 / mesh.shard_size());
  return own += routed * (1.0 / mesh.expert_replicas());
}

LayerCosts::LayerCosts(const Workload& work, const Mesh& mesh, int64_t tokens)
    : extent{.tokens = static_cast<double>(tokens),
             .tile_tokens = static_cast<double>(work.mlp_tile_tokens()),
             .element = work.bfloat16() ? 2.0 : 4.0,
             .hidden_size = work.model.hidden_size,
             .tensor_ranks = mesh.size(Axis::tensor),
             .ulysses_ranks = mesh.size(Axis::ulysses),
             .ring_ranks = mesh.size(Axis::ring),
             .expert_ranks = mesh.experts,
             .on_gpu = work.on_gpu},
      tower(work, extent) {
  Extent ringless = extent;
  ringless.ring_ranks = 1;
  Extent neighbours = ringless;
  neighbours.expert_ranks = 1;
  const double copies = shares_prompts(work) ? shared_prompt_bytes(work.model, extent) : 0;
  for (const BlockSpec& block : work.model.blocks) {
    Cost& cost = blocks.emplace_back(block.cost(extent));
    cost.scratch += {.input = copies, .attention = copies, .everything = copies};
    offloaded.push_back(offloaded_by(block, cost, extent));
    sent_without_ring.push_back(extent.ring_ranks > 1 ? block.cost(ringless).sent : cost.sent);
    sent_to_neighbours.push_back(mesh.experts > 1 ? block.cost(neighbours).sent : sent_without_ring.back());
    sent_beside_attention.push_back(overlapped_by_ulysses(block, ringless, HeadGroups(work, mesh)));
  }
  if (const auto& inputs = work.model.layer_inputs) {
    layer_inputs = extent.bytes(inputs->projection.outputs) / extent.tensor_ranks;
  }
}

}  // namespace longhaul
