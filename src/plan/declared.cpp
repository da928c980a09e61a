#include "plan/declared.hpp"

#include <variant>

namespace longhaul {
namespace {

Held held_in(const UnitSpec& unit) {
  Held held;
  for (const ParamSpec& param : unit.params) {
    const auto size = static_cast<double>(param.size());
    held += {.all = size, .trained = param.trains ? size : 0};
  }
  return held;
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

}  // namespace

HeldParams::HeldParams(const Workload& work, int tensor_ranks) : is_tied(work.model.tied_embeddings) {
  const StageParams params(work.model, whole_model(work.model), {.size = tensor_ranks}, work.tuning());
  for (size_t unit = params.first_layer_unit; unit < params.norm_unit; ++unit) {
    layers.push_back(held_in(params.units[unit]));
  }
  embedding = held_in(params.units[params.embedding_unit]);
  if (params.layer_inputs) layer_inputs = held_in(params.units[params.layer_inputs_unit]);
  norm = held_in(params.units[params.norm_unit]);
  head = held_in(params.units[params.head_unit]);
  head_rows = static_cast<double>(params.head_table.rows.padded);
}

Held HeldParams::ends(const Stage& stage) const {
  Held sum;
  if (stage.is_first) (sum += embedding) += layer_inputs;
  if (stage.is_last) sum += norm;
  if (stage.is_last && !(is_tied && stage.is_first)) sum += head;
  return sum;
}

LayerCosts::LayerCosts(const Workload& work, const Mesh& mesh, int64_t tokens)
    : extent{.tokens = static_cast<double>(tokens),
             .tile_tokens = static_cast<double>(work.mlp_tile_tokens()),
             .element = work.bfloat16() ? 2.0 : 4.0,
             .hidden_size = work.model.hidden_size,
             .tensor_ranks = mesh.size(Axis::tensor),
             .ulysses_ranks = mesh.size(Axis::ulysses),
             .ring_ranks = mesh.size(Axis::ring),
             .on_gpu = work.on_gpu} {
  Extent ringless = extent;
  ringless.ring_ranks = 1;
  for (const BlockSpec& block : work.model.blocks) {
    const Cost& cost = blocks.emplace_back(block.cost(extent));
    offloaded.push_back(offloaded_by(block, cost, extent));
    sent_without_ring.push_back(extent.ring_ranks > 1 ? block.cost(ringless).sent : cost.sent);
  }
  if (const auto& inputs = work.model.layer_inputs) {
    layer_inputs = extent.bytes(inputs->projection.outputs) / extent.tensor_ranks;
  }
}

}  // namespace longhaul
